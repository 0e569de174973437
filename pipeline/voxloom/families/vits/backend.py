"""`vits`: building the model, starting from another, and speech from tokens."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from voxloom.audio.samples import Samples
from voxloom.config.data import Waveform
from voxloom.data.cuts import Cut
from voxloom.data.index import speaker_number
from voxloom.families.spec import ModelSpec
from voxloom.families.synthesizer import Request, SynthesizerBackend, is_long
from voxloom.families.vits.duration_predictor import DurationPredictor
from voxloom.families.vits.equalizer import SECONDS, Equalizer
from voxloom.families.vits.family import POSTFILTER_SECONDS, VitsArch, VitsDecode
from voxloom.families.vits.flows import ShiftFlow, WaveNet
from voxloom.families.vits.model import Vits
from voxloom.families.vits.postfilter import Postfilter
from voxloom.families.vits.postfilter_fitting import (
    Recording,
    example_of,
    fit_equalizer,
    fit_postfilter,
)
from voxloom.families.vits.speaking import request_tensors, spoken
from voxloom.families.vits.tasks import PriorTask, VitsTask
from voxloom.families.vits.text_encoder import TextEncoder
from voxloom.families.vits.unseen_phonemes import nearest_heard
from voxloom.families.vocoder.task import spectra_for, vocoder_for
from voxloom.training.job import TrainingJob
from voxloom.training.task import Task
from voxloom.util.errors import duration

log = logging.getLogger(__name__)


class VitsBackend(SynthesizerBackend[VitsArch, Waveform]):
    """Builds VITS, and speaks with it in the voice of a named speaker."""

    fitted_after_training = "equalizer.", "postfilter."

    @property
    def sample_rate(self) -> int:
        return self.features.sample_rate

    def build(self) -> Vits:
        arch, vocabulary = self.arch, len(self.spec.tokenizer)
        width, latent, voice = arch.width, arch.latent, arch.speaker_width
        spectra, speakers = spectra_for(arch, self.features), len(self.spec.speakers)
        text_shape = arch.layers, arch.heads, arch.feed_forward, arch.kernel, arch.dropout
        filter_shape = self.sample_rate, arch.subframes, vocabulary, speakers
        return Vits(
            spectra,
            nn.Embedding(speakers, voice),
            TextEncoder(vocabulary, latent, width, *text_shape),
            DurationPredictor(width, arch.duration_flows, voice, arch.duration_dropout),
            WaveNet(arch.subframes * spectra.bins, width, 2 * latent, arch.posterior_layers, voice),
            ShiftFlow(latent, width, arch.flows, arch.flow_layers, voice),
            vocoder_for(arch, self.features, latent, voice),
            Equalizer(speakers) if arch.equalizer else None,
            Postfilter(spectra, *filter_shape) if arch.postfilter else None,
        )

    def task(self, stage: str, warmup_steps: int) -> Task:
        kind = VitsTask if self.arch.train_decoder else PriorTask
        model = self.build()
        model.postfilter = None  # `finished` fits it, so no checkpoint holds it
        return kind(model, self.arch, self.features)

    def start_from(self, folder: Path, modules: dict[str, nn.Module], stage: str) -> int:
        new = super().start_from(folder, modules, stage)
        start = VitsBackend(ModelSpec.load(folder))
        if start.arch.catch_up_steps:  # as published, so it knows its own language's sounds only
            model = cast(Vits, modules["model"])
            # The latents must not move when a speaker's vector does.
            if not self.arch.train_decoder:
                cast(Any, model.posterior.speaker).parametrizations.weight.original0.data.zero_()
            rows, symbols = model.text.embedding.weight, self.tokenizer.symbols
            for sound, nearest in nearest_heard(symbols, start.tokenizer).items():
                rows.data[symbols.index(sound)] = rows.data[symbols.index(nearest)]
        return new

    def finished(
        self, weights: dict[str, Tensor], train: Iterable[Cut], is_blend: bool = False
    ) -> dict[str, Tensor]:
        if not (self.arch.equalizer or self.arch.postfilter):
            return weights
        fitted = self.fitted_after_training
        trained = {key: values for key, values in weights.items() if not key.startswith(fitted)}
        with torch.random.fork_rng(devices=()):
            torch.manual_seed(0)
            model = self.build().eval()
            model.load_state_dict(model.state_dict() | trained)
            self._fit_filters(model, train, is_blend)
        return trained | {k: v for k, v in model.state_dict().items() if k.startswith(fitted)}

    def _fit_filters(self, model: Vits, train: Iterable[Cut], is_blend: bool) -> None:
        arch, speakers = self.arch, self.spec.speakers
        each = arch.postfilter * POSTFILTER_SECONDS / len(speakers)
        chosen = self._first_cuts(train, max(SECONDS, each))
        if total := sum(cut.duration for cuts in chosen.values() for cut in _first(cuts, each)):
            wait = self.spec.settings.family.fitting_seconds(arch, total)
            message = "Fitting the postfilter to %s of recordings, in about %s on one core."
            log.info(message, duration(total), duration(wait))
        examples = []
        for number, speaker in enumerate(speakers):
            if recordings := list(self._recordings(_first(chosen[speaker], SECONDS))):
                gains_f = fit_equalizer(model, arch, number, recordings)
                for recording in self._recordings(_first(chosen[speaker], each)):
                    if example := example_of(model, arch, number, recording, gains_f):
                        examples.append(example)
        if model.postfilter and examples:
            fit_postfilter(model.postfilter, examples, self.tokenizer.settings.pinyin, is_blend)

    def _first_cuts(self, cuts: Iterable[Cut], seconds: float) -> dict[str, list[Cut]]:
        """This much of each speaker, in cuts that the voice can speak whole."""
        chosen, totals = defaultdict[str, list[Cut]](list), defaultdict[str, float](float)
        for cut in cuts:
            is_wanted = totals[cut.speaker] < seconds
            if is_wanted and (tokens := self.tokens_of(cut)) and not is_long(cut, tokens):
                chosen[cut.speaker].append(cut)
                totals[cut.speaker] += cut.duration
        return chosen

    def _recordings(self, cuts: Sequence[Cut]) -> Iterator[Recording]:
        for cut, request in zip(cuts, self.requests(cuts), strict=True):
            yield Recording(request, torch.tensor(self.real(cut)), self.sample_rate)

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
        write_graph(
            cast(Vits, self.load(folder)), runtimes.metadata(), runtimes.bounds_in_graph, path
        )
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
        return [spoken(model, request, number(request.speaker), settings) for request in requests]

    @torch.no_grad()
    def token_seconds(self, model: Vits, request: Request, settings: VitsDecode) -> list[float]:
        speaker = self.spec.speakers.index(request.speaker)
        tokens_u, key = request_tensors(model, request)
        *_, frames_u = model.timed(tokens_u, speaker, key, settings.speed, settings.duration_noise)
        return [frames * self.features.hop / self.sample_rate for frames in frames_u.tolist()]


def _first(cuts: Sequence[Cut], seconds: float) -> list[Cut]:
    """Those that begin within this many seconds, laid end to end."""
    starts = accumulate((cut.duration for cut in cuts), initial=0.0)
    return [cut for cut, start in zip(cuts, starts, strict=False) if start < seconds]
