"""Any model of `AutoModelForSpeechSeq2Seq`: an encoder-decoder, or a language model that hears."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.audio.samples import Samples
from voxloom.data.batches import padded
from voxloom.families.huggingface.auto.backend import (
    AutoBackend,
    AutoTask,
    long_enough,
    placed,
    unpadded,
)
from voxloom.families.huggingface.family import HOP, SAMPLE_RATE
from voxloom.families.huggingface.whisper.decoding import without_loop
from voxloom.families.recognizer import Emission
from voxloom.ops.devices import at_least_fp32
from voxloom.text.languages import language_code
from voxloom.training.task import tensor_for
from voxloom.util.errors import VoxloomError, first_sentence

TOKENS_A_SECOND = 30  # more than speech has in any script, so a decoder that loops is stopped
REQUEST = "apply_transcription_request"  # the method by which a processor writes its prompt


class Seq2SeqBackend(AutoBackend):
    """b: utterances, u: tokens, v: the vocabulary."""

    auto_class, term = "AutoModelForSpeechSeq2Seq", "cross_entropy"

    def _asked_language(self, named: str | None = None) -> dict[str, str] | None:
        """The request's arguments. None if it takes a language, and none is named."""
        request = getattr(self.processor, REQUEST, None)
        if not request or "language" not in inspect.signature(request).parameters:
            return {}
        language = named or self.spec.tokenizer.normalizer.settings.language
        return {"language": language_code(language)} if language else None

    def task(self, stage: str, warmup_steps: int) -> AutoTask:
        if self._asked_language() is None:
            raise VoxloomError(
                "This model's prompt names the language. Give the experiment its code, as in "
                "`text: {language: en}`."
            )
        return super().task(stage, warmup_steps)

    def _request(
        self, model: Any, audio: Sequence[Samples], language: str | None = None
    ) -> tuple[dict[str, Any], str]:
        """The model's inputs, and the name of the one that holds the prompt."""
        key = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
        if not (request := getattr(self.processor, REQUEST, None)):
            if key == "input_ids":
                raise VoxloomError(
                    f"This model's processor has no `{REQUEST}`, so its prompt is not known. "
                    "docs/extending.md says how to add a family for it."
                )
            inputs = self.features_of(model, audio)
        elif len(audio) > 1 and key == "input_ids":
            raise NotImplementedError  # the prompts would differ in length
        else:
            try:
                with torch.autocast("cpu", enabled=False):  # its features pass through numpy
                    asked = request(
                        audio=long_enough(audio), **self._asked_language(language) or {}
                    )
            except (TypeError, ValueError) as error:
                raise VoxloomError(
                    f"This model's processor refuses to write a prompt ({first_sentence(error)}). "
                    "Check the language."
                ) from None
            inputs = placed(asked, model)
        if key not in inputs:
            start = model.generation_config.decoder_start_token_id
            start = model.config.decoder_start_token_id if start is None else start
            inputs[key] = torch.full((len(audio), 1), start, device=model.device)
        return inputs, key

    def _ends(self, model: Any) -> list[int]:
        """The tokens that end a text. The first is the one that it is trained to write."""
        ends = model.generation_config.eos_token_id
        ends = np.ravel(model.config.eos_token_id if ends is None else ends).tolist()
        return sorted(ends, key=lambda token: token != self.processor.tokenizer.eos_token_id)

    def losses(self, model: Any, audio: Sequence[Samples], texts: Sequence[list[int]]) -> Tensor:
        inputs, key = self._request(model, audio)
        ended = [np.array([*text, self._ends(model)[0]]) for text in texts]
        targets_bu, prompt_bu = tensor_for(model, padded(ended, np.int64)), inputs[key]
        size = targets_bu.shape[1]
        for name, values in inputs.items():  # such as its mask
            is_prompts = key == "input_ids" or name.startswith("decoder_")
            if is_prompts and isinstance(values, Tensor) and values.shape == prompt_bu.shape:
                inputs[name] = F.pad(values, (0, size - 1), value=name.endswith("attention_mask"))
        inputs[key] = torch.cat([prompt_bu, targets_bu[:, :-1]], 1)
        logits_buv = at_least_fp32(model(**inputs, use_cache=False).logits[:, -size:])
        losses_bu = F.cross_entropy(logits_buv.mT, targets_bu, reduction="none")
        is_text_bu = np.arange(size) < np.array(list(map(len, ended)))[:, None]
        return (losses_bu * tensor_for(model, is_text_bu)).sum(1)

    def transcribe(
        self, model: Any, inputs: Tensor, lengths_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        audio = unpadded(inputs, lengths_b)
        groups = self.groups(model, len(audio))
        return [
            text
            for rows in groups
            for text in self._generate(model, audio[rows], settings.language)
        ]

    def max_tokens(self, settings: Any) -> float:
        return self.spec.settings.family.capacity(self.arch).tokens

    def _generate(
        self, model: Any, audio: Sequence[Samples], language: str | None
    ) -> list[list[Emission]]:
        inputs, _ = self._request(model, audio, language)
        wanted = (math.ceil(8 + TOKENS_A_SECOND * len(samples) / SAMPLE_RATE) for samples in audio)
        limits = [int(min(limit, self.max_tokens(None))) for limit in wanted]
        greedy = {"do_sample": False, "num_beams": 1, "max_new_tokens": max(limits)}
        greedy["no_repeat_ngram_size"] = 0  # `without_loop` keeps less of a loop
        output = model.generate(
            **inputs, **greedy, return_dict_in_generate=True, output_logits=True
        )
        tokens_bu = output.sequences[:, -len(output.logits) :]
        steps = zip(output.logits, tokens_bu.split(1, 1), strict=True)
        probs_bu = torch.cat([logits.softmax(1).gather(1, token) for logits, token in steps], 1)
        rows = zip(audio, limits, tokens_bu.tolist(), probs_bu.tolist(), strict=True)
        return [
            self._emissions(tokens[:limit], probs, len(samples) // HOP, self._ends(model), language)
            for samples, limit, tokens, probs in rows
        ]

    def _emissions(
        self,
        tokens: list[int],
        probs: list[float],
        frames: int,
        ends: list[int],
        language: str | None,
    ) -> list[Emission]:
        """The model gives no times, so its tokens are spread evenly over the audio."""
        end = next((place for place, token in enumerate(tokens) if token in ends), len(tokens))
        spell = self.processor.tokenizer.convert_ids_to_tokens  # None for a row that only pads
        symbols = {token: spell(token) or str(token) for token in tokens}
        written = list(zip(without_loop(tokens[:end], symbols), probs, strict=False))
        if self._asked_language(language) is None:  # it writes the language first, then a marker
            markers = self.processor.tokenizer.added_tokens_decoder
            first = next((n + 1 for n, (token, _) in enumerate(written) if token in markers), 0)
            written = written[first:]
        return [
            Emission(token, place * frames // len(written), prob)
            for place, (token, prob) in enumerate(written)
        ]
