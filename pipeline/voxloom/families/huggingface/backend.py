"""What the backends of published recognisers share: loading, training, long audio and export."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.audio.samples import Samples
from voxloom.config.paths import TRAINED_ON, is_published, published_weights
from voxloom.config.text import Text
from voxloom.corpus.trained_on import TrainedOn
from voxloom.data.batches import Batch
from voxloom.data.features import FULL_SCALE
from voxloom.data.index import Index, Rows
from voxloom.data.sampler import longest_first
from voxloom.families.asr.task import Mask, draw_masks
from voxloom.families.huggingface.family import (
    HOP,
    SAMPLE_RATE,
    PublishedArch,
    quiet_transformers,
    read_json_object,
)
from voxloom.families.long_audio.pieces import Splitter
from voxloom.families.recognizer import RecognizerBackend
from voxloom.scoring.error_rates import word_error_rate
from voxloom.scoring.written_form import Transcripts
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.files import SUBWORDS
from voxloom.text.tokenizers.published import SubwordTokenizer
from voxloom.training.task import Task
from voxloom.util.errors import VoxloomError, first_sentence, some
from voxloom.util.files import Record

P = TypeVar("P", bound=PublishedArch)
UTTERANCES_AT_ONCE = 16


class PublishedBackend(RecognizerBackend[P]):
    """A recogniser from transformers. Its inputs are (b, n) samples at 16 kHz."""

    batch_seconds = 60.0
    piece_seconds = 30.0  # longer audio is cut at pauses
    auto_class = "AutoModel"  # the class of transformers that builds it

    def config(self) -> Any:
        """The published config, with `arch.dropout` for every rate and LayerDrop off."""
        transformers, kind = quiet_transformers(), self.arch.about["model_type"]
        if kind not in transformers.CONFIG_MAPPING:
            raise VoxloomError(
                f"transformers {transformers.__version__} has no model of type {kind}. Run: "
                "pip install --upgrade transformers"
            )
        return transformers.AutoConfig.for_model(
            **_with_dropout(self.arch.about, self.arch.dropout)
        )

    @cached_property
    def feature_extractor(self) -> Any:
        config = json.loads(self.arch.preprocessor)
        return getattr(quiet_transformers(), config["feature_extractor_type"]).from_dict(config)

    def build(self) -> nn.Module:
        transformers = quiet_transformers()
        model = getattr(transformers, self.auto_class).from_config(self.config())
        if generation := json.loads(self.arch.generation or "{}"):
            model.generation_config = transformers.GenerationConfig.from_dict(generation)
        return model

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        """The weights of a folder in transformers' format, under the names that `build` gives."""
        kind = getattr(quiet_transformers(), self.auto_class)
        return load_stock(kind, self.config(), folder).state_dict()

    def write_published(self, model: Any, folder: Path) -> None:
        """Write the model, its feature extractor and its tokenizer, as transformers saves them."""
        model.save_pretrained(folder, max_shard_size="100GB")
        self.feature_extractor.save_pretrained(folder)
        tokenizer = cast(SubwordTokenizer, self.spec.tokenizer)
        (folder / SUBWORDS).write_text(tokenizer.subwords, "utf-8")
        quiet_transformers().AutoTokenizer.from_pretrained(folder).save_pretrained(folder)

    def saved_weights(self, folder: Path) -> dict[str, Tensor]:
        is_foreign = is_published(folder)
        return self.published_weights(folder) if is_foreign else super().saved_weights(folder)

    def inputs_of(self, samples: Samples) -> Samples:
        return samples

    @property
    def splitter(self) -> Splitter:
        most = int(self.piece_seconds * SAMPLE_RATE) // HOP
        return Splitter(SAMPLE_RATE, most, most, packs=bool(self.window_seconds))

    def export(self, folder: Path, output: Path) -> list[Path]:
        raise VoxloomError(
            f"{folder} holds a {self.spec.settings.model}, which has no ONNX export. Use "
            "`--to transformers`; the converters of other runtimes start from that format."
        )

    def export_to_transformers(self, folder: Path, output: Path) -> list[Path]:
        self.write_published(self.exported_model(folder), output)
        if (folder / TRAINED_ON).exists():  # the export may come back as a `pretrained` model
            TrainedOn.load(folder / TRAINED_ON).without_names().save(output / TRAINED_ON)
        files = sorted(output.iterdir())
        for path in files:  # safetensors makes its file private, whatever the umask
            path.chmod((output / "config.json").stat().st_mode)
        return files


def _with_dropout(config: Record, rate: float) -> Record:
    changed = dict(config)
    for key, value in config.items():
        if isinstance(value, dict):  # an encoder's or a decoder's own config
            changed[key] = _with_dropout(value, rate)
        elif "layerdrop" in key:
            changed[key] = 0.0
        elif "dropout" in key and isinstance(value, int | float):
            changed[key] = rate
    return changed


def load_stock(kind: Any, config: Any, folder: Path, optional: tuple[str, ...] = ()) -> Any:
    """A model of this transformers class. Weights whose names hold an `optional` word may be
    missing from the folder, and are then zero."""
    if not published_weights(folder):
        raise VoxloomError(f"{folder} has no model.safetensors. Download its whole folder again.")
    try:
        model, report = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            local_files_only=True,
            output_loading_info=True,
        )
    except Exception as error:  # safetensors, pickle and torch each have their own
        reason = first_sentence(error)
        raise VoxloomError(
            f"The weights in {folder} cannot be loaded ({reason}). Download them again."
        ) from None
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not any(word in key for word in optional)]:
        raise VoxloomError(f"The weights in {folder} lack {some(needed, 3)}. Download them again.")
    for key in missing:
        nn.init.zeros_(model.get_parameter(key))
    return model


class PublishedTask(Task):
    """Selects checkpoints by WER, as the validation loss may rise while WER still falls."""

    judged_by = "wer"
    ignores_filler = True

    def __init__(self, backend: PublishedBackend[Any], model: nn.Module, warmup_steps: int) -> None:
        self.modules, self.backend, self._warmup_steps = {"model": model}, backend, warmup_steps

    def samples(self, batch: Batch) -> Tensor:
        """(b, n) samples in [-1, 1]. An utterance has `HOP` samples for each of its `frames_b`."""
        like = next(self.modules["model"].parameters())
        return self.tensor(batch.features_btm).flatten(1).to(like.dtype) / FULL_SCALE

    def masks(self, batch: Batch, step: int, bins: int) -> tuple[Mask, Mask] | None:
        """SpecAugment's masks, or None while masking is off. `arch` must have `spec_augment`."""
        settings = self.backend.arch.spec_augment
        if self.modules["model"].training and step > settings.start * self._warmup_steps:
            return draw_masks(batch, settings, bins)
        return None

    def language_of(self, index: Index, row: int) -> str:
        return ""

    def review(self, index: Index, folder: Path) -> dict[str, float]:
        rows, pairs = longest_first(index.sample(self.valid_seconds), index.seconds), []
        for first in range(0, len(rows), UTTERANCES_AT_ONCE):
            self.alive()
            pairs += self._transcripts(index, rows[first : first + UTTERANCES_AT_ONCE])
        return {"wer": word_error_rate(pairs)}

    def _transcripts(self, index: Index, rows: Rows) -> list[Transcripts]:
        backend, tokenizer = self.backend, self.backend.spec.tokenizer
        audio = [(index.features(row).ravel() / FULL_SCALE).astype(np.float32) for row in rows]
        languages = [self.language_of(index, row) for row in rows]
        # The default search, so that a change of `decode` changes no training.
        settings = backend.spec.settings.family.decode()
        hypotheses = backend.texts(self.modules["model"], audio, languages, settings)
        pairs, scored = [], tokenizer.normalizer.scored
        for row, hypothesis, language in zip(rows, hypotheses, languages, strict=True):
            reference = scored(tokenizer.decode(index.tokens(row).tolist()), language)
            pairs.append(Transcripts(reference, scored(hypothesis, language), language))
        return pairs


def read_tokenizer(folder: Path) -> SubwordTokenizer:
    """A published model's tokenizer, with a symbol for each row of its embedding."""
    try:
        stock = quiet_transformers().AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        subwords = stock.backend_tokenizer.to_str()
    except Exception as error:  # the tokenizers library raises no narrower class
        raise VoxloomError(
            f"The tokenizer in {folder} cannot be read ({first_sentence(error)}). Copy "
            "tokenizer.json from the model that it was made from."
        ) from None
    # tokens.txt has one line for each token, so newlines are escaped.
    names = {token: name.replace("\n", "\\n") for name, token in stock.get_vocab().items()}
    size = max(max(names) + 1, read_json_object(folder / "config.json").get("vocab_size", 0))
    symbols = [names.get(token) or f"<unused{token}>" for token in range(size)]
    return SubwordTokenizer(symbols, subwords, Normalizer(Text(case="keep", punctuation="keep")))
