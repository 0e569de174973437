"""What the backends of published recognisers share: loading, training, long audio and export."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from voxloom.audio.samples import Samples
from voxloom.config.base import Settings
from voxloom.config.paths import TRAINED_ON, is_published, published_weights
from voxloom.corpus.trained_on import TrainedOn
from voxloom.data.batches import Batch
from voxloom.data.cuts import Cut
from voxloom.data.features import FULL_SCALE
from voxloom.data.index import Index, Rows
from voxloom.data.preprocess import samples_of
from voxloom.data.sampler import longest_first, micro_batches
from voxloom.families.asr.task import Mask, draw_masks
from voxloom.families.huggingface.family import HOP, SAMPLE_RATE, Audio, PublishedArch
from voxloom.families.model_folder import TRANSFORMERS_MARK
from voxloom.families.recognizer import Cutting, Emission, Levels, Recognition, placed
from voxloom.ops.attention import without_cudnn_attention
from voxloom.scoring.error_rates import word_error_rate
from voxloom.scoring.written_form import Transcripts
from voxloom.training.task import Task
from voxloom.util.errors import VoxloomError, first_sentence, some

# Pretrained models from `transformers`, from a folder.


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def pretrained(kind: str, source: Path, model_type: str | None = None) -> Any:
    """Load the `transformers` class `kind`. A model needs its `model_type`, and safetensors."""
    quieten()
    load = getattr(transformers, kind).from_pretrained
    try:
        if not model_type:
            return load(source)
        found = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).model_type
        if found != model_type:
            raise VoxloomError(f"{source} is a {found} model, where {model_type} is needed.")
        model, report = load(source, use_safetensors=True, output_loading_info=True)
    except (OSError, ValueError) as error:
        raise VoxloomError(
            f"{source} cannot be loaded ({first_sentence(error)}). Download its folder again."
        ) from None
    if report["missing_keys"]:
        raise VoxloomError(f"{source} lacks {min(report['missing_keys'])}. Download it again.")
    return model.eval()


P = TypeVar("P", bound=PublishedArch)
CUTS_SORTED_AT_ONCE = 64
SILENT_PEAK = 1e-4  # a model would make words up for it
SILENT_POWER = 1e-10  # of rounding to 16 bits
EXPORT_MARK = TRANSFORMERS_MARK


class PublishedBackend(Recognition[P, Audio]):
    """A recogniser that takes samples. Its model keeps the transformers model as `stock`."""

    sample_rate = SAMPLE_RATE
    piece_seconds: float  # longer audio is cut at pauses
    batch_seconds: float  # of a batch in decoding
    least_seconds = 0.0  # that any piece costs as much as

    @abstractmethod
    def transcribe(
        self, model: Any, pieces: list[Samples], languages: list[str], settings: Any, timed: bool
    ) -> list[list[Emission]]:
        """The tokens of each piece. Their frames matter only if they are `timed`."""

    @abstractmethod
    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        """The weights of a folder in transformers' format, under the names that `build` gives."""

    @abstractmethod
    def write_published(self, model: Any, folder: Path) -> None:
        """Write the model and its processor, with EXPORT_MARK in its config."""

    def saved_weights(self, folder: Path) -> dict[str, Tensor]:
        is_foreign = is_published(folder)
        return self.published_weights(folder) if is_foreign else super().saved_weights(folder)

    def decode(
        self, model: nn.Module, cuts: Iterable[Cut], settings: Settings
    ) -> Iterator[tuple[Cut, str]]:
        remaining = iter(cuts)
        while group := list(itertools.islice(remaining, CUTS_SORTED_AT_ONCE)):
            audio = [samples_of(cut, SAMPLE_RATE, self.features) for cut in group]
            texts = self.texts(model, audio, [cut.language for cut in group], settings)
            yield from zip(group, texts, strict=True)

    def texts(
        self,
        model: nn.Module,
        audio: Sequence[Samples],
        languages: Sequence[str],
        settings: Settings,
    ) -> list[str]:
        """Of whole utterances, decoded in batches of like length."""
        pieces = [(at, piece) for at, own in enumerate(audio) for _, piece in self._pieces([own])]
        seconds = np.array([len(piece) / SAMPLE_RATE for _, piece in pieces], np.float32)
        costs, found = seconds.clip(min=self.least_seconds), dict[int, list[Emission]]()
        for rows in (
            micro_batches(np.arange(len(pieces)), costs, self.batch_seconds) if pieces else ()
        ):
            owners, batch = zip(*(pieces[row] for row in rows), strict=True)
            written = self._run(
                model, list(batch), [languages[at] for at in owners], settings, False
            )
            found |= zip(rows.tolist(), written, strict=True)
        joined: list[list[Emission]] = [[] for _ in audio]
        for row, (at, _) in enumerate(pieces):
            self.joined(joined[at], found[row])
        return list(map(self.text_of, joined))

    def listen(self, model: Any, blocks: Iterable[Samples], settings: Any) -> list[Emission]:
        found: list[Emission] = []
        for first, piece in self._pieces(blocks):
            (written,) = self._run(model, [piece], [""], settings, True)
            self.joined(found, placed(written, 1, first, len(piece) // HOP))
        return found

    @torch.inference_mode()
    def _run(self, *arguments: Any) -> list[list[Emission]]:
        with without_cudnn_attention:
            return self.transcribe(*arguments)

    def _pieces(self, blocks: Iterable[Samples]) -> Iterator[tuple[int, Samples]]:
        """Each piece that is not silent, and its first frame."""
        most = int(self.piece_seconds * SAMPLE_RATE) // HOP
        pieces = Cutting(_levels, most, most, HOP, packs=bool(self.least_seconds)).pieces(blocks)
        return (own for own in pieces if np.abs(own[1]).max(initial=0) > SILENT_PEAK)

    def export(self, folder: Path, output: Path) -> list[Path]:
        raise VoxloomError(
            f"{folder} holds a {self.spec.settings.model}, which has no ONNX export. Use "
            "`--to transformers`; the converters of other runtimes start from that format."
        )

    def export_to_transformers(self, folder: Path, output: Path) -> list[Path]:
        self.write_published(self.load(folder), output)
        if (folder / TRAINED_ON).exists():  # the export may come back as a `pretrained` model
            TrainedOn.load(folder / TRAINED_ON).without_names().save(output / TRAINED_ON)
        files = sorted(output.iterdir())
        for path in files:  # safetensors makes its file private, whatever the umask
            path.chmod((output / "config.json").stat().st_mode)
        return files


def _levels(samples: Samples) -> Levels:
    return 10 * np.log10(1 + samples.reshape(-1, HOP).var(axis=1) / SILENT_POWER)


def load_stock(kind: Any, config: Any, folder: Path, optional: tuple[str, ...] = ()) -> Any:
    """A model of this transformers class. Weights whose names hold an `optional` word may be
    missing from the folder, and are then zero."""
    quieten()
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
        said = first_sentence(error)
        raise VoxloomError(
            f"The weights in {folder} cannot be loaded ({said}). Download them again."
        ) from None
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not any(word in key for word in optional)]:
        raise VoxloomError(f"The weights in {folder} lack {some(needed, 3)}. Download them again.")
    for key in missing:
        nn.init.zeros_(model.get_parameter(key))
    return model


# What the training of published recognisers shares: masks, and validation by error rate.


UTTERANCES_AT_ONCE = 16


class PublishedTask(Task):
    """The best checkpoint has the lowest WER, as the loss may rise while that still falls."""

    judged_by = "wer"
    ignores_filler = True

    def __init__(self, backend: PublishedBackend[Any], model: nn.Module, warmup_steps: int) -> None:
        self.modules, self.backend = {"model": model}, backend
        self._masks_from = backend.arch.spec_augment.start * warmup_steps

    def samples(self, batch: Batch) -> Tensor:
        like = next(self.modules["model"].parameters())
        return self.tensor(batch.features_btm).flatten(1).to(like.dtype) / FULL_SCALE

    def masks(self, batch: Batch, step: int, bins: int) -> tuple[Mask, Mask] | None:
        if self.modules["model"].training and step > self._masks_from:
            return draw_masks(batch, self.backend.arch.spec_augment, bins)
        return None

    def language_of(self, index: Index, row: int) -> str:
        return ""

    def review(self, index: Index, folder: Path) -> dict[str, float]:
        rows, pairs = longest_first(index.sample(self.valid_seconds), index.seconds), []
        for first in range(0, len(rows), UTTERANCES_AT_ONCE):
            self.alive()
            pairs += self._said_and_heard(index, rows[first : first + UTTERANCES_AT_ONCE])
        return {"wer": word_error_rate(pairs)}

    def _said_and_heard(self, index: Index, rows: Rows) -> list[Transcripts]:
        backend, tokenizer = self.backend, self.backend.spec.tokenizer
        audio = [(index.features(row).ravel() / FULL_SCALE).astype(np.float32) for row in rows]
        languages = [self.language_of(index, row) for row in rows]
        # The default search, so that a change of `decode` changes no training.
        settings = backend.spec.settings.family.decode()
        heard = backend.texts(self.modules["model"], audio, languages, settings)
        said = (tokenizer.decode(index.tokens(row).tolist()) for row in rows)
        scored = tokenizer.normalizer.scored
        return [
            Transcripts(scored(reference, language), scored(hypothesis, language), language)
            for reference, hypothesis, language in zip(said, heard, languages, strict=True)
        ]
