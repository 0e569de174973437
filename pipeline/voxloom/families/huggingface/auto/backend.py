"""What the backends of models that Voxloom knows only through transformers' interface share."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.audio.samples import Samples
from voxloom.data.batches import Batch
from voxloom.data.features import FULL_SCALE
from voxloom.families.huggingface.auto.family import CHAT_TEMPLATE, PROCESSOR_FILES, AutoArch
from voxloom.families.huggingface.backend import PublishedBackend, PublishedTask
from voxloom.families.huggingface.family import SAMPLE_RATE, quiet_transformers
from voxloom.ops.linear import use_fast_linear
from voxloom.text.tokenizers.files import SUBWORDS
from voxloom.text.tokenizers.published import SubwordTokenizer
from voxloom.training.task import Term, Watch
from voxloom.util.errors import VoxloomError, first_sentence

LEAST_SAMPLES = SAMPLE_RATE // 5  # shorter audio is padded, as convolutions would leave none of it
PADDING_TOLERANCE = 1e-4  # of a change in the loss


class AutoTask(PublishedTask):
    """Trains on the backend's loss."""

    backend: "AutoBackend"

    def __init__(self, backend: "AutoBackend", model: nn.Module, warmup_steps: int) -> None:
        super().__init__(backend, model, warmup_steps)
        self.model, self.watch = model, Watch(term=backend.term, compares_with_start=True)
        self._norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]

    def terms(self, step: int) -> dict[str, Term]:
        return {self.backend.term: Term("tokens"), "text_too_long": Term("utterances", 0)}

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        for norm in self._norms:  # a batch's statistics would mix utterances
            norm.eval()
        utterances = [batch.only(row) for row in range(len(batch.names))]
        audio = [(one.features_btm.ravel() / FULL_SCALE).astype(np.float32) for one in utterances]
        texts = [one.tokens_bu[0].tolist() for one in utterances]
        groups = self.backend.groups(self.model, len(audio))
        losses = (self.backend.losses(self.model, audio[rows], texts[rows]) for rows in groups)
        losses_b = torch.cat(list(losses))  # CTC's is 0 for a text with more tokens than frames
        return {self.backend.term: losses_b.sum(), "text_too_long": (losses_b == 0).sum()}


class AutoBackend(PublishedBackend[AutoArch]):
    """Utterances share a batch only if a trial shows that padding changes nothing."""

    term: str
    _ignores_padding: bool | None = None

    @abstractmethod
    def losses(self, model: Any, audio: Sequence[Samples], texts: Sequence[list[int]]) -> Tensor:
        """Each utterance's."""

    def config(self) -> Any:
        config = super().config()
        if hasattr(config, "apply_spec_augment"):  # its masks would depend on the batch
            config.apply_spec_augment = False
        return config

    def build(self) -> nn.Module:
        try:
            model = super().build()
        except ValueError as error:
            raise VoxloomError(
                f"{self.auto_class} cannot build a model of type {self.arch.about['model_type']} "
                f"({first_sentence(error)}). Start from a speech recogniser."
            ) from None
        use_fast_linear(model)
        return model

    def task(self, stage: str, warmup_steps: int) -> AutoTask:
        return AutoTask(self, self.build(), warmup_steps)

    @cached_property
    def processor(self) -> Any:
        """transformers reads one only from a folder."""
        stored = json.loads(self.arch.processor or "{}")
        files = {name: json.dumps(stored[name]) for name in PROCESSOR_FILES if name in stored}
        files |= {
            "config.json": self.arch.config,
            "preprocessor_config.json": self.arch.preprocessor,
        }
        files[SUBWORDS] = cast(SubwordTokenizer, self.spec.tokenizer).subwords
        files |= {CHAT_TEMPLATE: str(stored[CHAT_TEMPLATE])} if CHAT_TEMPLATE in stored else {}
        with TemporaryDirectory(prefix="voxloom-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, "utf-8")
            try:
                kind = quiet_transformers().AutoProcessor
                return kind.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
            except Exception as error:  # each processor has its own
                raise VoxloomError(
                    f"transformers cannot load this model's processor ({first_sentence(error)}). "
                    "Download its whole folder again."
                ) from None

    def write_published(self, model: Any, folder: Path) -> None:
        model.save_pretrained(folder, max_shard_size="100GB")
        self.processor.save_pretrained(folder)

    def features_of(self, model: Any, audio: Sequence[Samples]) -> dict[str, Any]:
        masked = {"padding": True, "return_attention_mask": True} if len(audio) > 1 else {}
        with torch.autocast("cpu", enabled=False):  # its features may pass through numpy
            extracted = self.feature_extractor(
                long_enough(audio), sampling_rate=SAMPLE_RATE, return_tensors="pt", **masked
            )
        return placed(extracted, model)

    def groups(self, model: Any, size: int) -> Iterator[slice]:
        """The rows that run together."""
        if size > 1 and self._ignores_padding is None:
            self._ignores_padding = self._try_padding(model)
        step = size if self._ignores_padding else 1
        return (slice(first, first + step) for first in range(0, size, step))

    def _try_padding(self, model: Any) -> bool:
        noise = np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE).astype(np.float32)
        audio = [noise, *(noise[:size] for size in (16_000, 16_160, 21_920))]
        texts = [[len(self.spec.tokenizer) // 2] * size for size in (3, 2, 1, 2)]
        modes = {module: module.training for module in model.modules()}
        model.eval()
        try:
            with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
                rows = zip(audio, texts, strict=True)
                alone = torch.cat([self.losses(model, [samples], [text]) for samples, text in rows])
                return self.losses(model, audio, texts).allclose(alone, PADDING_TOLERANCE, 0)
        except (AttributeError, TypeError, ValueError, NotImplementedError):  # it takes no batch
            return False
        finally:
            for module, mode in modes.items():
                module.training = mode


def long_enough(audio: Sequence[Samples]) -> list[Samples]:
    return [np.pad(samples, (0, max(0, LEAST_SAMPLES - len(samples)))) for samples in audio]


def placed(inputs: Any, model: Any) -> dict[str, Any]:
    """On the model's device, with floats in its dtype."""
    moved = (
        quiet_transformers().BatchFeature(dict(inputs)).to(device=model.device, dtype=model.dtype)
    )
    return dict(moved)


def unpadded(inputs: Tensor, lengths_b: Tensor) -> list[Samples]:
    rows = zip(inputs.float().cpu().numpy(), lengths_b.tolist(), strict=True)
    return [samples[:length] for samples, length in rows]
