"""`vits`: its training step, the samples of each validation, and speech from tokens."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voxloom.audio.samples import Samples, write_audio
from voxloom.config.data import Waveform
from voxloom.data.batches import Batch, collate
from voxloom.data.cuts import Cut
from voxloom.data.index import Index, speaker_number
from voxloom.families.synthesizer import Request, SynthesizerBackend
from voxloom.families.vits.duration_predictor import DurationPredictor
from voxloom.families.vits.family import ONLY_FOR_TRAINING, VitsArch, VitsDecode
from voxloom.families.vits.flows import ShiftFlow, WaveNet
from voxloom.families.vits.model import Encoded, Vits
from voxloom.families.vits.text_encoder import TextEncoder
from voxloom.families.vocoder.spectra import scaled
from voxloom.families.vocoder.task import WaveTask, spectra_for, vocoder_for
from voxloom.ops import noise
from voxloom.ops.devices import at_least_fp32
from voxloom.scoring.distortion import mel_cepstral_distortion
from voxloom.training.job import TrainingJob
from voxloom.training.task import Term, tensor_for
from voxloom.util.files import atomic

IMITATED_FRAMES = 96  # of each utterance, in a warm start
REVIEW_SECONDS, REVIEW_SAMPLES = 120, 4


class WarmStart:
    """Trains the parts that an ONNX voice lacks, with the imported weights frozen for `steps`.

    In the first half, the voice synthesises the transcripts, and the posterior encoder learns to
    recover their latents from that audio. In the second, the usual losses run on the real audio.
    The owner sets `step` before each pass.
    """

    def __init__(self, model: Vits, steps: int) -> None:
        self._model, self._steps, self.step = model, steps, 0
        for name, weight in model.named_parameters():
            if not name.startswith(ONLY_FOR_TRAINING):
                weight.register_hook(self._frozen)

    def _frozen(self, gradient: Tensor) -> Tensor:
        return gradient if self.step > self._steps else torch.zeros_like(gradient)

    def imitates(self, step: int) -> bool:
        return step <= self._steps // 2

    def imitation(self, batch: Batch, spectra: Callable[[Tensor], Tensor]) -> Tensor:
        """The latents' negative log-likelihood for each frame, summed over the utterances."""
        model, size = self._model, len(batch.names)
        keys_b = tensor_for(model, batch.keys_b[:size])
        with torch.no_grad():
            pairs = [self._prior(batch, row, keys_b[row]) for row in range(size)]
            speaker_b1s, prior_btd = map(torch.cat, zip(*pairs, strict=True))
            noise_btd = noise.normal(keys_b, IMITATED_FRAMES, prior_btd.shape[2] // 2)
            latent_btd = at_least_fp32(model.latent(prior_btd, speaker_b1s, noise_btd))
            audio_bth = model.decoder(latent_btd, speaker_b1s).view(size, IMITATED_FRAMES, -1)
            spectra_btf = spectra(audio_bth)
        posterior_btd = model.posterior(spectra_btf, spectra_btf.new_ones(1, 1, 1), speaker_b1s)
        means, log_stds = at_least_fp32(posterior_btd).chunk(2, 2)
        losses_btd = log_stds + ((latent_btd - means) / log_stds.exp()).square() / 2
        return losses_btd.sum() / IMITATED_FRAMES

    def _prior(self, batch: Batch, row: int, key: Tensor) -> tuple[Tensor, Tensor]:
        """The speaker's vector, and the prior of a stretch of frames. A short utterance repeats."""
        tokens_u = tensor_for(self._model, batch.tokens_bu[row, : batch.lengths_b[row]])
        speaker_b1s, prior_bud, frames_u = self._model.timed(
            tokens_u, int(batch.speakers_b[row]), key, 1, VitsDecode().duration_noise
        )
        prior_btd = prior_bud.repeat_interleave(frames_u, dim=1)
        frames = prior_btd.shape[1]
        first = int(batch.uniform("segment", 1)[row, 0] * max(1, frames - IMITATED_FRAMES))
        return speaker_b1s, prior_btd[:, (first + torch.arange(IMITATED_FRAMES)) % frames]


class VitsTask(WaveTask):
    """Trains VITS: the KL and duration losses, plus the decoder's losses on a segment."""

    model: Vits
    arch: VitsArch
    judged_by = "mcd"

    def __init__(self, model: Vits, arch: VitsArch, features: Waveform) -> None:
        super().__init__(model, arch, features)
        self._rate = features.sample_rate
        self._warm_start = WarmStart(model, arch.catch_up_steps) if arch.catch_up_steps else None

    def terms(self, step: int) -> dict[str, Term]:
        terms = {"kl": Term("frames", self.arch.kl_weight), "duration": Term("tokens")}
        terms |= super().terms(step)
        if not self._warm_start:
            return terms
        if not self._warm_start.imitates(step):
            return terms | {"imitation": Term("utterances", 0)}
        unweighted = {key: term._replace(weight=0) for key, term in terms.items()}
        return unweighted | {"imitation": Term("utterances")}

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        if not self._warm_start:
            return self._usual_losses(batch, step)
        self._warm_start.step = step
        sums = dict.fromkeys(self.terms(step), self.model.speakers.weight.new_zeros(()))
        if self._warm_start.imitates(step):
            return sums | {"imitation": self._warm_start.imitation(batch, self._spectra)}
        return sums | self._usual_losses(batch, step)

    def _usual_losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        audio_bth = self.audio(batch)
        encoded = self._encode(batch, audio_bth)
        latent_btd, real_bth, mask_bt1 = self.segments(batch, encoded.latent_btd, audio_bth)
        inputs, size = (latent_btd, encoded.speaker_b1s), len(batch.names)
        sums = self.wave_losses(batch, inputs, real_bth.flatten(1), mask_bt1, step)
        return sums | {"kl": encoded.kl_b[:size].sum(), "duration": encoded.duration_b[:size].sum()}

    def blocks(self) -> list[nn.Module]:
        model, durations = self.model, self.model.durations
        return [
            *(*model.text.blocks, model.posterior, *model.flow.shifts),
            *(durations.text, durations.counts),
            *(*durations.flow.couplings, *durations.posterior.couplings),
            *model.decoder.compiled_blocks(),
        ]

    def _spectra(self, audio_bth: Tensor) -> Tensor:
        """The posterior encoder's input."""
        spectra_btf = self.model.spectra(audio_bth.flatten(1)).reshape(*audio_bth.shape[:2], -1)
        return scaled(spectra_btf.log()) if self.arch.log_spectra else spectra_btf

    def _encode(self, batch: Batch, audio_bth: Tensor) -> Encoded:
        return self.model(
            *map(self.tensor, (batch.tokens_bu, batch.lengths_b)),
            self._spectra(audio_bth),
            *map(self.tensor, (batch.frames_b, batch.speakers_b, batch.keys_b)),
        )

    def review(self, index: Index, folder: Path) -> dict[str, float]:
        """Synthesise held-out texts, always with the same noise, so that steps are comparable."""
        distortions, paths = [], {}
        with atomic(folder) as partial:
            for row in index.sample(REVIEW_SECONDS):
                batch = collate(index, np.array([row]), 0, 0)
                tokens, audio_bth = batch.tokens_bu[0].tolist(), self.audio(batch)
                speaker = int(batch.speakers_b[0])
                generated = _speak(self.model, Request(tokens, 0), speaker, VitsDecode())
                real = audio_bth.flatten().float().cpu().numpy()
                distortions.append(mel_cepstral_distortion(real, generated, self._rate))
                if row < REVIEW_SAMPLES:
                    write_audio(partial / f"{row + 1}.wav", [generated], self._rate)
                    path_t = self._encode(batch, audio_bth).path_bt[0]
                    paths[f"{row + 1}.wav"] = path_t.cpu().numpy()
            _plot_alignments(paths, partial / "alignments.png")
        return {"mcd": statistics.fmean(distortions)}


class VitsBackend(SynthesizerBackend[VitsArch, Waveform]):
    """Builds VITS, and speaks with it in the voice of a named speaker."""

    @property
    def sample_rate(self) -> int:
        return self.features.sample_rate

    def build(self) -> Vits:
        arch, vocabulary = self.arch, len(self.spec.tokenizer)
        width, latent, voice = arch.width, arch.latent, arch.speaker_width
        spectra = spectra_for(arch, self.features)
        text_shape = arch.layers, arch.heads, arch.feed_forward, arch.kernel, arch.dropout
        return Vits(
            spectra,
            nn.Embedding(len(self.spec.speakers), voice),
            TextEncoder(vocabulary, latent, width, *text_shape),
            DurationPredictor(width, arch.duration_flows, voice, arch.duration_dropout),
            WaveNet(arch.subframes * spectra.bins, width, 2 * latent, arch.posterior_layers, voice),
            ShiftFlow(latent, width, arch.flows, arch.flow_layers, voice),
            vocoder_for(arch, self.features, latent, voice),
        )

    def task(self, stage: str, warmup_steps: int) -> VitsTask:
        return VitsTask(self.build(), self.arch, self.features)

    def warnings(self, job: TrainingJob) -> list[str]:
        found, first = [], self.arch.catch_up_steps
        if first and max(job.paths.saved_steps(), default=0) < first:
            cure = " This run ends before that: raise `steps`." * (job.steps <= first)
            found.append(
                f"The first {first:,} steps train only the parts that the voice's file lacked, so "
                f"its sound changes only after them.{cure}"
            )
        if job.is_fine_tuned and self.tokenizer.settings.language == "en-gb":
            found.append(
                "This voice reads text as espeak-ng's British English. If your speakers' accent is "
                "American, set `tokens: {language: en-us}`."
            )
        return found

    def export(self, folder: Path, output: Path) -> list[Path]:
        from voxloom.families.vits.export import Runtimes, write_graph

        path = output / self.export_names(folder)[0]
        runtimes = Runtimes(self.spec, self.tokenizer, self.sample_rate)
        write_graph(cast(Vits, self.load(folder)), runtimes.metadata(), path)
        return [path, *runtimes.write(path)]

    def export_names(self, folder: Path) -> list[str]:
        from voxloom.families.vits.export import Runtimes

        return Runtimes(self.spec, self.tokenizer, self.sample_rate).names(folder)

    def tables(self) -> dict[str, list[str]]:
        return {
            "text.embedding.weight": self.spec.tokenizer.symbols,
            "speakers.weight": list(self.spec.speakers),
        }

    def requests(self, cuts: Sequence[Cut]) -> Iterator[Request]:
        known = sorted(self.spec.speakers)
        for cut in cuts:
            yield Request(self.tokens_of(cut), 0, known[speaker_number(cut.speaker, known)])

    def speak(
        self, model: Vits, requests: Sequence[Request], settings: VitsDecode
    ) -> list[Samples]:
        number = self.spec.speakers.index
        return [_speak(model, request, number(request.speaker), settings) for request in requests]

    @torch.no_grad()
    def token_seconds(self, model: Vits, request: Request, settings: VitsDecode) -> list[float]:
        speaker = self.spec.speakers.index(request.speaker)
        tokens_u, key = _tensors(model, request)
        *_, frames_u = model.timed(tokens_u, speaker, key, settings.speed, settings.duration_noise)
        return [frames * self.features.hop / self.sample_rate for frames in frames_u.tolist()]


def _tensors(model: Vits, request: Request) -> list[Tensor]:
    return [tensor_for(model, np.array(values)) for values in (request.tokens, request.key)]


@torch.no_grad()
def _speak(model: Vits, request: Request, speaker: int, settings: VitsDecode) -> Samples:
    tokens_u, key = _tensors(model, request)
    controls = settings.speed, settings.noise, settings.duration_noise
    return model.speak(tokens_u, speaker, key, *controls).float().cpu().numpy()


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
