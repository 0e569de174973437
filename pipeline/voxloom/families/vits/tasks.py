"""What a VITS training step optimises, and the samples of each validation."""

import statistics
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.audio.samples import write_audio
from voxloom.config.data import Waveform
from voxloom.data.batches import Batch, collate
from voxloom.data.features import FULL_SCALE
from voxloom.data.index import Index
from voxloom.families.synthesizer import Request
from voxloom.families.vits.equalizer import SECONDS, loud_frames, posterior_gains
from voxloom.families.vits.family import ONLY_FOR_TRAINING, VitsArch, VitsDecode
from voxloom.families.vits.model import Encoded, Vits
from voxloom.families.vits.posterior_pretraining import CLIPS, Imitation
from voxloom.families.vits.speaking import spoken
from voxloom.families.vocoder.spectra import scaled
from voxloom.families.vocoder.task import WaveTask
from voxloom.scoring.distortion import mel_cepstral_distortion
from voxloom.training.task import GraphTask, Inputs, Term, real_sums
from voxloom.util.files import atomic

REVIEW_SECONDS, REVIEW_SAMPLES = 120, 4
REFERENCE_CLIPS = 16
FADING, FADING_STEPS = 0.97, 200


class _Encoding(GraphTask):
    """The pass through all but the decoder, and the samples."""

    model: Vits
    arch: VitsArch
    features: Waveform
    judged_by = "mcd"

    @cached_property
    def _imitation(self) -> Imitation:
        return Imitation(self.model)

    def adapt(self, index: Index) -> None:
        self._imitation.read(index)

    def _magnitudes(self, features_bth: Tensor) -> Tensor:
        audio_bth = features_bth.to(self.model.speakers.weight) / FULL_SCALE
        return self.model.spectra(audio_bth.flatten(1)).reshape(*audio_bth.shape[:2], -1)

    def _scaled(self, magnitudes_btf: Tensor) -> Tensor:
        return scaled(magnitudes_btf.log()) if self.arch.log_spectra else magnitudes_btf

    def inputs(self, batch: Batch, step: int) -> Inputs:
        return Inputs.of(
            batch,
            features_bth=batch.features_btm,
            speakers_b=batch.speakers_b,
            keys_b=batch.keys_b,
            gains_b1f=None,
        )

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        if self.has_inputs(step):
            return super().losses(batch, step)
        return self._zeros() | {"imitation": self._imitation.loss(batch, self._scaled)}

    def _encode(self, given: Inputs) -> Encoded:
        magnitudes_btf = self._magnitudes(given.features_bth)
        if given.gains_b1f is not None:
            magnitudes_btf = magnitudes_btf * given.gains_b1f
        return self.model(
            *(given.tokens_bu, given.lengths_b, self._scaled(magnitudes_btf)),
            *(given.frames_b, given.speakers_b, given.keys_b, self.arch.train_decoder),
        )

    def _prior_terms(self) -> dict[str, Term]:
        return {"kl": Term("frames", self.arch.kl_weight), "duration": Term("tokens")}

    def _prior_losses(self, encoded: Encoded, given: Inputs) -> dict[str, Tensor]:
        return real_sums(given.is_real_b, kl=encoded.kl_b, duration=encoded.duration_b)

    def _with_imitation(self, terms: dict[str, Term], steps_left: int) -> dict[str, Term]:
        if not self.arch.catch_up_steps:
            return terms
        if steps_left < 0:
            return terms | {"imitation": Term("utterances", 0)}
        # A loss that falls faster than Adam's second moment anneals the rate. Without that, the
        # last step's momentum would carry the encoder far off once nothing corrects it.
        fading = min(FADING_STEPS, self.arch.catch_up_steps // 4) - steps_left
        unweighted = {key: term._replace(weight=0) for key, term in terms.items()}
        return unweighted | {"imitation": Term("utterances", FADING ** max(0, fading))}

    def _zeros(self) -> dict[str, Tensor]:
        return dict.fromkeys(self.terms(1), self.model.speakers.weight.new_zeros(()))

    def review(self, index: Index, folder: Path) -> dict[str, float]:
        """Synthesise held-out texts, always with the same noise, so that steps are comparable."""
        distortions, paths, rate = [], {}, self.features.sample_rate
        with atomic(folder) as partial:
            for row in index.sample(min(REVIEW_SECONDS, self.valid_seconds)):
                batch = collate(index, np.array([row]), 0, 0)
                request, speaker = Request(batch.tokens_bu[0].tolist(), 0), int(batch.speakers_b[0])
                generated = spoken(self.model, request, speaker, VitsDecode())
                real = (batch.features_btm.ravel() / FULL_SCALE).astype(np.float32)
                distortions.append(mel_cepstral_distortion(real, generated, rate))
                if row < REVIEW_SAMPLES:
                    write_audio(partial / f"{row + 1}.wav", [generated], rate)
                    encoded = self._encode(self.placed(self.inputs(batch, 0)))
                    paths[f"{row + 1}.wav"] = encoded.path_bt[0].cpu().numpy()
            _plot_alignments(paths, partial / "alignments.png")
        return {"mcd": statistics.fmean(distortions)}


class VitsTask(_Encoding, WaveTask):
    """Trains all of VITS: the KL and duration losses, plus the decoder's losses on a segment.

    During `catch_up_steps`, the imported weights are held. The first half of those is imitation.
    """

    model: Vits
    arch: VitsArch

    def __init__(self, model: Vits, arch: VitsArch, features: Waveform) -> None:
        super().__init__(model, arch, features)
        self.features, self._is_held = features, False
        for name, weight in model.named_parameters() if arch.catch_up_steps else ():
            if not name.startswith(ONLY_FOR_TRAINING):
                weight.register_hook(self._unless_held)

    def _unless_held(self, gradient: Tensor) -> Tensor:
        return torch.zeros_like(gradient) if self._is_held else gradient

    def terms(self, step: int) -> dict[str, Term]:
        terms = self._prior_terms() | WaveTask.terms(self, step)
        return self._with_imitation(terms, self.arch.catch_up_steps // 2 - step)

    def has_inputs(self, step: int) -> bool:
        return step > self.arch.catch_up_steps // 2

    def inputs(self, batch: Batch, step: int) -> Inputs:
        given = vars(super().inputs(batch, step)) | self.wave_inputs(batch, step)
        return Inputs(**given, is_held=step <= self.arch.catch_up_steps)

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        self._is_held = step <= self.arch.catch_up_steps
        return super().losses(batch, step)

    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        self._is_held, encoded = given.is_held, self._encode(given)
        latent_btd = self.segment_of(given, encoded.latent_btd)
        sums = self._zeros() | self.wave_losses(given, latent_btd, encoded.speaker_b1s)
        return sums | self._prior_losses(encoded, given)

    def blocks(self) -> list[nn.Module]:
        model, durations = self.model, self.model.durations
        return [
            *(*model.text.blocks, model.posterior, *model.flow.shifts),
            *(durations.text, durations.counts),
            *(*durations.flow.couplings, *durations.posterior.couplings),
            *model.decoder.compiled_blocks(),
        ]


class PriorTask(_Encoding):
    """Trains the prior and the durations on fixed latents. The decoder stays as it is, so no step
    runs it or a discriminator. All of `catch_up_steps` is imitation."""

    judged_by = "loss"  # the distortion is mostly what the filters remove afterwards

    def __init__(self, model: Vits, arch: VitsArch, features: Waveform) -> None:
        self.model, self.arch, self.features = model, arch, features
        self.modules = {"model": model}
        durations = model.durations
        for part in model.decoder, durations.counts, durations.posterior:
            part.requires_grad_(False)
        self._gains_sf: NDArray[np.float32] | None = None

    @torch.no_grad()
    def adapt(self, index: Index) -> None:
        super().adapt(index)
        spectra = self.model.spectra

        def loud(parts: list[Tensor]) -> Tensor:
            return loud_frames(torch.cat(parts).reshape(-1, spectra.bins), spectra)

        clips = map(self._imitation.clip, range(0, CLIPS, CLIPS // REFERENCE_CLIPS))
        made_tf = loud([clip.magnitudes_tf for clip in clips])
        gains_sf, order = [], np.random.default_rng(0).permutation(len(index.seconds))
        for speaker in range(self.model.speakers.num_embeddings):
            rows = order[index.speakers[order] == speaker]
            rows = rows[: 1 + np.searchsorted(index.seconds[rows].cumsum(), SECONDS)]
            batches = (collate(index, np.array([row]), 0, 0) for row in rows)
            real_tf = loud([self._magnitudes(self.tensor(b.features_btm))[0] for b in batches])
            gains_sf.append(posterior_gains(made_tf, real_tf, spectra).repeat(self.arch.subframes))
        self._gains_sf = torch.stack(gains_sf).float().cpu().numpy()

    def terms(self, step: int) -> dict[str, Term]:
        return self._with_imitation(self._prior_terms(), self.arch.catch_up_steps - step)

    def has_inputs(self, step: int) -> bool:
        return step > self.arch.catch_up_steps

    def inputs(self, batch: Batch, step: int) -> Inputs:
        given = super().inputs(batch, step)
        if self._gains_sf is not None:
            given.gains_b1f = self._gains_sf[batch.speakers_b, None]
        return given

    def device_losses(self, given: Inputs) -> dict[str, Tensor]:
        return self._zeros() | self._prior_losses(self._encode(given), given)

    def blocks(self) -> list[nn.Module]:
        return [*self.model.text.blocks, *self.model.flow.shifts]


def _plot_alignments(paths: dict[str, NDArray[np.int64]], file: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and only one rank needs it

    figure = Figure(figsize=(3 * len(paths), 2.6))
    margins = {"bottom": 0.2, "left": 0.2 / len(paths), "right": 0.98, "wspace": 0.3}
    panels = figure.subplots(1, len(paths), squeeze=False, gridspec_kw=margins)[0]
    for axes, (name, path) in zip(panels, paths.items(), strict=True):
        axes.step(range(len(path)), path, where="post")
        axes.set(title=name, xlabel="frame of the real audio", ylabel="token")
        axes.locator_params(nbins=3)
    figure.savefig(file, dpi=80)
