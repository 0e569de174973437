"""`valle`: two trainings on codec tokens, and speech in the voice of a prompt."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from voxloom.audio.samples import Samples
from voxloom.config.data import Conditioning
from voxloom.data.batches import padded
from voxloom.data.cuts import Cut
from voxloom.families.audio_tokenizer import Coder, load_coder
from voxloom.families.base import CodecShape
from voxloom.families.synthesizer import UTTERANCES_AT_ONCE, Request, SynthesizerBackend, is_long
from voxloom.families.valle.family import ValleArch, ValleDecode
from voxloom.families.valle.model import Autoregressive, NonAutoregressive, Sampling, Valle
from voxloom.families.valle.tasks import ArTask, NarTask
from voxloom.families.valle.transformer import Shape, Span
from voxloom.text.g2p.words import BREAK
from voxloom.training.job import TrainingJob
from voxloom.training.task import Task, tensor_for


class ValleBackend(SynthesizerBackend[ValleArch, Conditioning]):
    """Builds the AR and NAR models, and speaks with them through their codec."""

    coder: Coder  # once a model is loaded
    sentences_at_once = UTTERANCES_AT_ONCE

    @cached_property
    def codec(self) -> CodecShape:
        assert self.spec.codec
        return self.spec.codec

    @property
    def sample_rate(self) -> int:
        return self.codec.sample_rate

    def _frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.codec.sample_rate / self.codec.hop))

    @property
    def _shape(self) -> Shape:
        arch = self.arch
        return Shape(arch.width, arch.layers, arch.heads, arch.dropout, arch.text_kernel)

    def _ar(self) -> Autoregressive:
        return Autoregressive(len(self.tokenizer), self.codec.codebook_size, self._shape)

    def _nar(self) -> NonAutoregressive:
        codes = self.arch.codebooks, self.codec.codebook_size
        return NonAutoregressive(len(self.tokenizer), *codes, self._shape)

    def build(self) -> Valle:
        return Valle(self._ar(), self._nar())

    def task(self, stage: str, warmup_steps: int) -> Task:
        longest_prompt = self._frames(self.arch.prompt_seconds)
        if stage == "ar":
            return ArTask(self._ar(), self.arch, longest_prompt)
        return NarTask(self._nar(), self.arch, longest_prompt)

    def start_from_codec(self, folder: Path, modules: dict[str, nn.Module]) -> None:
        if self.arch.codec_vectors:
            vectors_qkd = load_coder(folder, self.arch.codebooks, "cpu").vectors()
            model = cast(Autoregressive | NonAutoregressive, modules["model"])
            model.take_vectors(vectors_qkd[: self.arch.codebooks])

    def tables(self) -> dict[str, list[str]]:
        return {f"{stage}.text.embedding.weight": self.tokenizer.symbols for stage in ("ar", "nar")}

    def warnings(self, job: TrainingJob) -> list[str]:
        if self.arch.prompt == "speaker" and "" in job.train.speaker_names:
            return ["Utterances with no speaker count as one speaker, and prompt each other."]
        return []

    def load(self, folder: Path, device: str = "cpu") -> nn.Module:
        model = super().load(folder, device)
        self.coder = load_coder(folder / "codec", self.arch.codebooks, device)
        return model

    def requests(self, cuts: Sequence[Cut]) -> Iterator[Request]:
        """The prompt is the speaker's other short utterance whose length suits a prompt best."""
        prompts: dict[str, list[tuple[Cut, list[int]]]] = defaultdict(list)
        for cut in sorted(cuts, key=lambda c: abs(c.duration - max(3, self.arch.prompt_seconds))):
            if len(prompts[cut.speaker]) < 2:  # no cut may be its own prompt
                tokens = self.tokens_of(cut)
                if tokens and not is_long(cut, tokens):
                    prompts[cut.speaker].append((cut, tokens))
        for cut in cuts:
            if others := [pair for pair in prompts[cut.speaker] if pair[0] is not cut]:
                other, prompt_tokens = others[0]
                yield Request(self.tokens_of(cut), 0, "", self.real(other), prompt_tokens)
            else:
                yield Request(self.tokens_of(cut), 0)

    @torch.no_grad()
    def speak(
        self, model: Valle, requests: Sequence[Request], settings: ValleDecode
    ) -> list[Samples]:
        def span(arrays: Sequence[Any]) -> Span:
            rows = [np.asarray(array, np.int64) for array in arrays]
            sizes = np.array([len(row) for row in rows])
            return Span(tensor_for(model, padded(rows, np.int64)), tensor_for(model, sizes))

        voices = {id(request.prompt): request.prompt for request in requests}  # sentences share one
        coded = {key: self._codes(samples) for key, samples in voices.items()}
        arch, prompts = self.arch, [coded[id(request.prompt)] for request in requests]
        empty = [prompt[:0] for prompt in prompts]
        separate = [prompt[: self._frames(arch.prompt_seconds)] for prompt in prompts]
        texts = span([request.tokens for request in requests])
        joined = span([self._joined(request) for request in requests])

        seconds = (1 + settings.seconds_per_token * len(request.tokens) for request in requests)
        bounds = np.array([self._frames(length) for length in seconds])
        max_frames_b = tensor_for(model, bounds)
        keys_b = tensor_for(model, np.array([request.key for request in requests]))
        sampling = Sampling(
            *(settings.temperature, settings.top_k, settings.top_p),
            *(settings.repetition_window, settings.max_repeats),
        )
        if arch.continues_prompt:
            ar_inputs = joined, span(empty), span(prompts)
        else:
            ar_inputs = texts, span(separate), span(empty)
        first_bt, frames_b = model.ar_codes(*ar_inputs, max_frames_b, keys_b, sampling)

        generated = [
            np.pad(codes[:size, None], ((0, 0), (0, arch.codebooks - 1)))
            for codes, size in zip(first_bt.cpu().numpy(), frames_b.tolist(), strict=True)
        ]
        if arch.prompt == "prefix":
            text, nar_prompts, prefixes = joined, empty, prompts
        else:
            text, nar_prompts, prefixes = texts, empty if arch.prompt == "none" else separate, empty
        speech = span([np.concatenate(parts) for parts in zip(prefixes, generated, strict=True)])
        codes_btq, latent_btd = model.nar_codes(
            text, span(nar_prompts), speech, span(prefixes).lengths_b, self.coder.vectors()
        )
        if settings.later_codes == "likeliest":
            latent_btd = self.coder.latents(codes_btq)
        return [
            self.coder.samples(latent_td[len(prefix) :][: len(codes)])
            for latent_td, prefix, codes in zip(latent_btd, prefixes, generated, strict=True)
        ]

    def _codes(self, samples: Samples) -> NDArray[np.int16]:
        if not len(samples):
            return np.zeros((0, self.arch.codebooks), np.int16)
        return self.coder.together([self.coder.each(samples)])[0]

    def _joined(self, request: Request) -> list[int]:
        symbols, before = self.tokenizer.symbols, list(request.prompt_tokens)
        spaces = [symbols.index(space) for space in (BREAK, " ") if space in symbols]
        is_open = before and symbols[before[-1]] not in ".,?!"
        return [*before, *(spaces[:1] if is_open else ()), *request.tokens]
