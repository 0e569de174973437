"""A family in one file that fine-tunes a published encoder-decoder, with its own tokenizer.

docs/extending.md walks through it. Use it with `model: examples.seq2seq:Seq2Seq`.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.extend import (
    Batch,
    Budget,
    Capacity,
    Emission,
    PublishedArch,
    PublishedBackend,
    PublishedFamily,
    PublishedTask,
    Settings,
    Term,
    Watch,
    fine_tuning_preset,
)

RATE, SAMPLES_IN_A_FRAME = 16_000, 160
TOKENS_A_SECOND = 12  # more than speech has, so a decoder that loops is stopped


class Seq2SeqArch(PublishedArch):
    """The keys of `arch:`. `pretrained` fills in those of the base class."""

    prompt: tuple[str, ...] = ()
    """Special tokens between the start token and the text."""


class Seq2SeqTask(PublishedTask):
    """Cross-entropy. Each utterance runs alone, as a published model may read its padding."""

    backend: "Seq2SeqBackend"
    watch = Watch(term="cross_entropy", compares_with_start=True)

    def terms(self, step: int) -> dict[str, Term]:
        return {"cross_entropy": Term(per="tokens")}

    def extra_fields(self, batch: Batch) -> dict[str, Any]:
        """The model's own features, which the loader's threads compute ahead of the step."""
        rows = zip(batch.features_btm, batch.frames_b[: len(batch.names)], strict=False)
        audio = (samples[:frames].ravel() / 32768 for samples, frames in rows)
        return {"inputs": list(map(self.backend.model_inputs, audio))}

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        model, prompt, losses = self.modules["model"], self.backend.prompt, []
        for row, inputs in enumerate(batch.extra["inputs"]):
            text = batch.tokens_bu[row, : batch.lengths_b[row]].tolist()
            tokens_u = torch.tensor([*prompt, *text, model.config.eos_token_id]).to(model.device)
            output = model(self.tensor(inputs), decoder_input_ids=tokens_u[None, :-1])
            logits_uv = output.logits[0, len(prompt) - 1 :].float()
            losses.append(F.cross_entropy(logits_uv, tokens_u[len(prompt) :], reduction="sum"))
        return {"cross_entropy": torch.stack(losses).sum()}


class Seq2SeqBackend(PublishedBackend[Seq2SeqArch]):
    """The base class builds, loads and exports the model."""

    auto_class = "AutoModelForSpeechSeq2Seq"

    @property
    def prompt(self) -> list[int]:
        special = map(self.spec.tokenizer.symbols.index, self.arch.prompt)
        return [self.arch.about["decoder_start_token_id"], *special]

    def model_inputs(self, samples: Any) -> Any:
        extracted = self.feature_extractor(samples, sampling_rate=RATE, return_tensors="np")
        return extracted[self.feature_extractor.model_input_names[0]]

    def task(self, stage: str, warmup_steps: int) -> Seq2SeqTask:
        return Seq2SeqTask(self, self.build(), warmup_steps)

    def transcribe(
        self, model: Any, inputs: Tensor, lengths_b: Tensor, settings: Settings
    ) -> list[list[Emission]]:
        return [
            self._greedy(model, samples[:length])
            for samples, length in zip(inputs.cpu().numpy(), lengths_b.tolist(), strict=True)
        ]

    def _greedy(self, model: Any, samples: Any) -> list[Emission]:
        inputs = torch.from_numpy(self.model_inputs(samples)).to(model.device, model.dtype)
        state = {"encoder_outputs": model.get_encoder()(inputs), "use_cache": True}
        limit = self.spec.settings.family.capacity(self.arch).tokens
        given, tokens = self.prompt, []
        for _ in range(min(limit, math.ceil(4 + TOKENS_A_SECOND * len(samples) / RATE))):
            output = model(decoder_input_ids=torch.tensor([given]).to(model.device), **state)
            given = [int(output.logits[0, -1].argmax())]
            if given == [model.config.eos_token_id]:
                break
            tokens += given
            state["past_key_values"] = output.past_key_values
        # The model gives no times, so its tokens are spread evenly over the audio.
        frames = len(samples) / SAMPLES_IN_A_FRAME / max(1, len(tokens))
        return [Emission(token, int(place * frames)) for place, token in enumerate(tokens)]


class Seq2Seq(PublishedFamily):
    """What the workflow must know before any job runs."""

    backend = Seq2SeqBackend
    arch = Seq2SeqArch
    published_types = "moonshine", "whisper"
    presets = {
        "tiny": fine_tuning_preset(
            3e-5, Budget(batch_seconds=30, epochs=2, steps=(40, 20_000), warmup_steps=(10, 500))
        )
    }

    def capacity(self, arch: Seq2SeqArch) -> Capacity:
        """The filter removes utterances that the model cannot take."""
        positions = arch.about.get("max_target_positions") or arch.number("max_position_embeddings")
        return Capacity(seconds=30, tokens=positions - len(arch.prompt) - 2)
