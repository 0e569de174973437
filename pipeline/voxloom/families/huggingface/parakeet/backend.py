"""Builds, trains, decodes and exports Parakeet."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.initialization import no_init_weights

from voxloom.audio.samples import Samples
from voxloom.config.base import Settings
from voxloom.data.batches import Batch
from voxloom.data.features import FULL_SCALE, Waveforms
from voxloom.families.asr.backend import Planner
from voxloom.families.asr.search.beam_search import CtcSearch
from voxloom.families.exporting import SherpaLoader, Usage
from voxloom.families.huggingface.backend import PublishedBackend, PublishedTask, load_stock
from voxloom.families.huggingface.family import HOP, quiet_transformers
from voxloom.families.huggingface.parakeet import conversion, onnx
from voxloom.families.huggingface.parakeet.family import SUBSAMPLING, ParakeetArch, ParakeetDecode
from voxloom.families.huggingface.parakeet.model import CtcModel, EncoderModel, TransducerModel
from voxloom.families.huggingface.parakeet.search import BeamSearch, greedy
from voxloom.families.huggingface.parakeet.tokenizer import published_rows
from voxloom.families.layer_cache import LayerCache
from voxloom.families.letter_posteriors import LetterPosteriors
from voxloom.families.recognizer import Emission
from voxloom.ops.ctc import ctc_loss
from voxloom.ops.tdt import tdt_loss
from voxloom.text.tags import is_tag
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.training.task import Term, Watch, real_sums, tensor_for


class ParakeetTask(PublishedTask):
    """Fine-tunes with the loss of its head. Frozen lower layers get no masks."""

    lower_parts = ("lower",)

    def __init__(self, backend: "ParakeetBackend", model: EncoderModel, warmup_steps: int) -> None:
        super().__init__(backend, model, warmup_steps)
        self.model, self._parakeet = model.train(), backend
        self._term = conversion.head_of(backend.config())
        self.watch = Watch(term=self._term, compares_with_start=True)

    def terms(self, step: int) -> dict[str, Term]:
        return {self._term: Term("tokens")}

    def blocks(self) -> list[nn.Module]:
        return [*self.model.lower.layers, *self.model.upper]

    def blocks_to_shard(self) -> list[nn.Module]:
        """With the cache or with packing, how often a layer runs would depend on the batch."""
        self.backend.layer_cache, self.model.lower.packs = LayerCache(), False
        return self.blocks()

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        lower, masked_btm = self.model.lower, None
        is_trained = any(weight.requires_grad for weight in lower.parameters())
        if is_trained and (masks := self.masks(batch, step, len(lower.filters_mf))):
            masked_btm = self.tensor(masks[0][..., None] | masks[1][:, None])
        audio = self.samples(batch), torch.from_numpy(batch.frames_b * HOP)
        encoded = self.model.encode(*audio, self.backend.layer_cache, masked_btm)
        text = self.tensor(batch.tokens_bu), torch.from_numpy(batch.lengths_b)
        return real_sums(
            self.tensor(batch.is_real_b),
            **{self._term: self._parakeet.loss(self.model, *encoded, *text)},
        )


class ParakeetBackend(PublishedBackend[ParakeetArch]):
    """What the heads share. b: utterances, s: encoder frames, d: the width, u: tokens."""

    subsampling, ctc_seconds = SUBSAMPLING, LetterPosteriors.frame_seconds
    batch_seconds = 200.0
    onnx_files: dict[str, str]
    _hears_as_stored = False

    @abstractmethod
    def with_head(self, encoder: Any) -> EncoderModel: ...

    @abstractmethod
    def loss(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, tokens_bu: Tensor, lengths_b: Tensor
    ) -> Tensor: ...

    @abstractmethod
    def write_graphs(self, model: Any, folder: Path) -> None: ...

    def _empty(self) -> EncoderModel:
        # It always starts from saved weights, and drawing 600 million takes longer than loading.
        with no_init_weights():
            encoder = quiet_transformers().AutoModel.from_config(self.config().encoder_config)
        return self.with_head(encoder)

    def build(self) -> EncoderModel:
        model = self._empty()
        for weight in *model.lower.parameters(), *model.upper.parameters():
            weight.data.zero_()
        return model

    def task(self, stage: str, warmup_steps: int) -> ParakeetTask:
        return ParakeetTask(self, self.build(), warmup_steps)

    def load(self, folder: Path, device: str = "cpu") -> nn.Module:
        return super().load(folder, device).requires_grad_(False)

    def load_for_recordings(self, folder: Path, device: str) -> nn.Module:
        """The weights stay mapped from their file: a copy takes as long as a minute of audio."""
        return self.filled(self._empty, folder, device, copies=False).float().requires_grad_(False)

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        stock = load_stock(conversion.stock_class(config := self.config()), config, folder)
        return conversion.from_stock(stock, list(published_rows(folder).values()))

    def write_published(self, model: Any, folder: Path) -> None:
        config = quiet_transformers().AutoConfig.for_model(**self.arch.about)
        parts = config, self.spec.tokenizer, self.feature_extractor
        conversion.write_stock(model.state_dict(), *parts, folder)

    @cached_property
    def plan(self) -> Planner:
        return Planner(self.spec.tokenizer)

    def prepare(self, settings: ParakeetDecode) -> None:
        self.plan(settings)

    def transcribe(
        self, model: EncoderModel, inputs: Tensor, lengths_b: Tensor, settings: ParakeetDecode
    ) -> list[list[Emission]]:
        encoded = model.encode(inputs, lengths_b.cpu(), self.layer_cache)
        return self.search(model, *encoded, settings)

    def encode(self, model: EncoderModel, samples: Samples) -> Tensor:
        audio = tensor_for(model, samples[None]), torch.tensor([len(samples)])
        return model.encode(*audio, self.layer_cache)[0][0]

    def allow_approximation(self) -> None:
        self._hears_as_stored = True

    def texts(
        self,
        model: Any,
        audio: Sequence[Samples],
        languages: Sequence[str],
        settings: Settings,
    ) -> list[str]:
        """An approximation hears the very samples that training will, which finds them cached."""
        is_short = max(map(len, audio), default=0) <= self.piece_seconds * self.sample_rate
        if not (self._hears_as_stored and is_short and self.layer_cache.serves(model.lower)):
            return super().texts(model, audio, languages, settings)
        stored = (Waveforms(self.features).each(samples).ravel() for samples in audio)
        with self.running(model):
            hidden = [self.encode(model, (x / FULL_SCALE).astype(np.float32)) for x in stored]
            encoded = nn.utils.rnn.pad_sequence(hidden, True), torch.tensor([*map(len, hidden)])
            return list(map(self.text_of, self.search(model, *encoded, settings)))

    @cached_property
    def _control_tokens(self) -> set[int]:
        """Such as <|en|>, which no text has."""
        symbols = enumerate(self.spec.tokenizer.symbols)
        return {token for token, name in symbols if name.startswith("<|") and is_tag(name)}

    def spell(self, tokens: Iterable[int]) -> str:
        return super().spell(token for token in tokens if token not in self._control_tokens)

    @cached_property
    def _letters(self) -> LetterPosteriors:
        return LetterPosteriors(self.spec.tokenizer)

    @property
    def alignment_tokenizer(self) -> Tokenizer:
        return self._letters.tokenizer

    def log_probs(self, model: EncoderModel, samples: Samples) -> Tensor:
        hidden_sd = self.encode(model, samples)
        (best,) = self.search(
            model, hidden_sd[None], torch.tensor([len(hidden_sd)]), ParakeetDecode()
        )
        tokens = [emission._replace(frame=emission.frame * SUBSAMPLING) for emission in best]
        return torch.from_numpy(self._letters.log_probs(tokens, len(samples) // HOP))

    def export(self, folder: Path, output: Path) -> list[Path]:
        self.write_graphs(self.exported_model(folder), output)
        onnx.write_tokens(self.spec.tokenizer.symbols, output / self.onnx_files["tokens"])
        return [output / name for name in self.onnx_files.values()]

    def export_names(self, folder: Path) -> list[str]:
        return list(self.onnx_files.values())

    def _usage(self, loader: str, **options: object) -> Usage:
        options["feature_dim"] = self.feature_extractor.feature_size
        return Usage(self.sample_rate, SherpaLoader(loader, self.onnx_files, options))


class TransducerBackend(ParakeetBackend):
    """A TDT or an RNN-T."""

    onnx_files = onnx.TRANSDUCER_FILES

    def with_head(self, encoder: Any) -> TransducerModel:
        vocabulary = len(self.spec.tokenizer)
        return TransducerModel(encoder, self.feature_extractor, vocabulary, self.config())

    def tables(self) -> dict[str, list[str]]:
        return dict.fromkeys(conversion.TOKEN_TABLES, self.spec.tokenizer.symbols)

    def loss(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, tokens_bu: Tensor, lengths_b: Tensor
    ) -> Tensor:
        sides = model.from_audio(hidden_bsd), model.predictor(F.pad(tokens_bu, (1, 0)))
        return tdt_loss(*sides, model.joiner, tokens_bu, kept_b, lengths_b)

    def search(
        self, model: TransducerModel, hidden_bsd: Tensor, kept_b: Tensor, settings: ParakeetDecode
    ) -> list[list[Emission]]:
        audio_bsj, plan = model.from_audio(hidden_bsd), self.plan(settings)
        if plan.beam == 1 and not plan.fusion:
            return greedy(model, audio_bsj, kept_b.cpu())
        rows = zip(audio_bsj, kept_b.tolist(), strict=True)
        return [BeamSearch(model, plan).run(audio_sj[:kept]) for audio_sj, kept in rows]

    def write_graphs(self, model: TransducerModel, folder: Path) -> None:
        onnx.write_transducer(model, folder)

    def usage(self, folder: Path, to: str) -> Usage:
        return self._usage("OfflineRecognizer.from_transducer", model_type="nemo_transducer")


class CtcBackend(ParakeetBackend):
    """A CTC head over subwords."""

    onnx_files = onnx.CTC_FILES

    def with_head(self, encoder: Any) -> CtcModel:
        return CtcModel(encoder, self.feature_extractor, len(self.spec.tokenizer))

    def tables(self) -> dict[str, list[str]]:
        return dict.fromkeys(conversion.TOKEN_TABLES[:2], self.spec.tokenizer.symbols)

    def loss(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, tokens_bu: Tensor, lengths_b: Tensor
    ) -> Tensor:
        return ctc_loss(model.log_probs(hidden_bsd), tokens_bu, kept_b, lengths_b)

    def search(
        self, model: CtcModel, hidden_bsd: Tensor, kept_b: Tensor, settings: ParakeetDecode
    ) -> list[list[Emission]]:
        search = CtcSearch(len(kept_b), self.plan(settings), model.log_probs)
        return search.whole(hidden_bsd, kept_b)

    def write_graphs(self, model: CtcModel, folder: Path) -> None:
        onnx.write_ctc(model, folder)

    def usage(self, folder: Path, to: str) -> Usage:
        return self._usage("OfflineRecognizer.from_nemo_ctc")
