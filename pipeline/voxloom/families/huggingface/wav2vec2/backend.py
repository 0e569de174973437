"""Builds, trains, decodes and exports CTC models of the wav2vec2 family."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.audio.samples import Samples
from voxloom.data.batches import Batch
from voxloom.families.exporting import SherpaLoader, Usage
from voxloom.families.huggingface.backend import (
    PublishedTask,
)
from voxloom.families.huggingface.family import HOP, quiet_transformers
from voxloom.families.huggingface.wav2vec2.family import Wav2Vec2Arch, Wav2Vec2Decode
from voxloom.families.huggingface.wav2vec2.letters import LetterBackend, load_with_head
from voxloom.families.layer_cache import LayerCache
from voxloom.families.onnx_export import save_graph
from voxloom.families.recognizer import Emission
from voxloom.nn.layers import within
from voxloom.ops.ctc import ctc_loss
from voxloom.ops.devices import at_least_fp32, beside
from voxloom.ops.linear import use_fast_linear
from voxloom.text.tokenizers.files import SPECIALS
from voxloom.training.task import Term, Watch, real_sums, tensor_for
from voxloom.util.files import write_text

CLASSES = {"wav2vec2": "Wav2Vec2ForCTC", "hubert": "HubertForCTC", "wavlm": "WavLMForCTC"}
DROPOUTS = "hidden", "attention", "activation", "feat_proj", "final"
ONNX_FILES = {"model": "model.onnx", "tokens": "tokens.txt"}


class Wav2Vec2Model(nn.Module):
    """The published layers, run so that padding changes nothing.

    b: utterances, n: samples, s: encoder frames, d: the width, v: tokens.
    """

    stock: Any

    def __init__(self, stock: Any, normalizes: bool) -> None:
        super().__init__()
        use_fast_linear(stock)
        vars(self)["stock"] = stock.train()  # not a submodule, or weights would have two names
        base = stock.base_model
        self.feature_extractor = base.feature_extractor
        self.feature_projection = base.feature_projection
        self.masked_spec_embed, self.encoder = base.masked_spec_embed, base.encoder
        self.dropout, self.head = stock.dropout, stock.lm_head
        self._normalizes = normalizes
        kernels, strides = stock.config.conv_kernel, stock.config.conv_stride
        self._convolutions = list(zip(kernels, strides, strict=True))
        self.stride, self._receptive_field = math.prod(strides), 1
        for kernel, stride in reversed(self._convolutions):
            self._receptive_field = (self._receptive_field - 1) * stride + kernel

    def _convolved(self, samples_bn: Tensor, sizes_b: Tensor) -> tuple[Tensor, Tensor]:
        if self._normalizes:
            samples_bn = _normalized(samples_bn, beside(samples_bn, sizes_b))
        samples_bn = F.pad(samples_bn, (0, max(0, self._receptive_field - samples_bn.shape[1])))
        hidden_bds, kept_b = samples_bn[:, None], sizes_b.clamp(min=self._receptive_field)
        layers = self.feature_extractor.conv_layers
        for layer, (kernel, stride) in zip(layers, self._convolutions, strict=True):
            kept_b = (kept_b - kernel) // stride + 1
            if isinstance(norm := getattr(layer, "layer_norm", None), nn.GroupNorm):
                hidden_bds = _norm_per_utterance(norm, layer.conv(hidden_bds), kept_b)
                hidden_bds = layer.activation(hidden_bds)
            else:
                hidden_bds = layer(hidden_bds)
        return hidden_bds.mT, kept_b

    def _convolved_alone(self, samples_n: Tensor) -> Tensor:
        return self._convolved(samples_n[None], torch.tensor([len(samples_n)]))[0][0]

    def forward(
        self,
        samples_bn: Tensor,
        sizes_b: Tensor,
        masks: tuple[Tensor, Tensor] | None = None,
        cache: LayerCache | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(b, s, v) log-probabilities, and each utterance's frames. Both lengths are on the host.

        `masks` are (b, s or more) and (b, d): true where the encoder's input is hidden.
        """
        if cache and cache.serves(self.feature_extractor):
            convolved_bsd, kept_b = cache.outputs(
                self.feature_extractor, self._convolved_alone, samples_bn, sizes_b, self._normalizes
            )
        else:
            convolved_bsd, kept_b = self._convolved(samples_bn, sizes_b)
        projected = self.feature_projection(convolved_bsd)
        hidden_bsd = projected[0] if isinstance(projected, tuple) else projected
        if masks:
            is_hidden = masks[0][:, : hidden_bsd.shape[1], None]
            hidden_bsd = self.masked_spec_embed.where(is_hidden, hidden_bsd) * ~masks[1][:, None]
        real_bs = within(beside(hidden_bsd, kept_b), hidden_bsd.shape[1])
        hidden_bsd = self.encoder(hidden_bsd, attention_mask=real_bs).last_hidden_state
        return at_least_fp32(self.head(self.dropout(hidden_bsd))).log_softmax(-1), kept_b


def _normalized(samples_bn: Tensor, sizes_b: Tensor) -> Tensor:
    sizes = sizes_b[:, None]
    centred_bn = samples_bn - samples_bn.sum(1, keepdim=True) / sizes
    centred_bn = centred_bn * within(sizes_b, samples_bn.shape[1])
    return centred_bn * (centred_bn.square().sum(1, keepdim=True) / sizes + 1e-7).rsqrt()


def _norm_per_utterance(norm: nn.GroupNorm, hidden_bds: Tensor, kept_b: Tensor) -> Tensor:
    """Group norm takes its statistics over time, which must not include the padding."""
    rows = zip(hidden_bds.split(1), kept_b.tolist(), strict=True)
    size = hidden_bds.shape[2]
    return torch.cat([F.pad(norm(row[..., :kept]), (0, size - kept)) for row, kept in rows])


class Wav2Vec2Task(PublishedTask):
    """Fine-tunes with the CTC loss."""

    watch = Watch(term="ctc", blank="all_blank", compares_with_start=True)

    def __init__(self, backend: "Wav2Vec2Backend", model: Wav2Vec2Model, warmup_steps: int) -> None:
        super().__init__(backend, model, warmup_steps)
        self.model = model
        self.lower_parts = [f"encoder.layers.{n}" for n in range(len(model.encoder.layers) // 2)]

    def terms(self, step: int) -> dict[str, Term]:
        return {"ctc": Term("tokens"), "all_blank": Term("utterances", 0)}

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    def blocks_to_shard(self) -> list[nn.Module]:
        return self.blocks()

    def adaptable(self) -> list[nn.Linear]:
        if self.model.stock.config.model_type != "wavlm":
            return super().adaptable()
        # WavLM's attention reads its linear layers' weights directly, and never calls them.
        layers = self.model.encoder.layers
        inside = (part for block in layers for part in block.feed_forward.modules())
        return [layer for layer in inside if isinstance(layer, nn.Linear)]

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        model, masked = self.model, None
        if masks := self.masks(batch, step, model.head.in_features):
            frames = masks[0].shape[1]
            indices = np.arange(frames * HOP // model.stride + 1) * model.stride // HOP
            masked = self.tensor(masks[0][:, indices.clip(max=frames - 1)]), self.tensor(masks[1])
        sizes_b = torch.from_numpy(batch.frames_b * HOP)
        lengths_b = torch.from_numpy(batch.lengths_b)
        log_probs_bsv, kept_b = model(
            self.samples(batch), sizes_b, masked, self.backend.layer_cache
        )
        ctc_b = ctc_loss(log_probs_bsv, self.tensor(batch.tokens_bu), kept_b, lengths_b)
        real_bs = within(beside(log_probs_bsv, kept_b), log_probs_bsv.shape[1])
        emits_b = ((log_probs_bsv.argmax(-1) > 0) & real_bs).any(1)
        return real_sums(self.tensor(batch.is_real_b), ctc=ctc_b, all_blank=~emits_b)


class Wav2Vec2Backend(LetterBackend[Wav2Vec2Arch]):
    """Runs the published layers through `Wav2Vec2Model`."""

    piece_seconds, decodes_in_half = 40.0, True

    def _class_and_config(self, vocabulary: int) -> tuple[Any, Any]:
        kind = getattr(quiet_transformers(), CLASSES[self.arch.about["model_type"]])
        overrides = {f"{part}_dropout": self.arch.dropout for part in DROPOUTS}
        # With `mask_time_prob` 0, transformers would not create `masked_spec_embed`.
        overrides |= {"layerdrop": 0.0, "mask_time_prob": 0.05, "vocab_size": vocabulary}
        overrides["gradient_checkpointing"] = False
        return kind, kind.config_class.from_dict(self.arch.about | overrides)

    def build(self) -> Wav2Vec2Model:
        kind, config = self._class_and_config(len(self.spec.tokenizer))
        return Wav2Vec2Model(kind(config), self.arch.normalizes)

    def task(self, stage: str, warmup_steps: int) -> Wav2Vec2Task:
        return Wav2Vec2Task(self, self.build(), warmup_steps)

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        kind, config = self._class_and_config(self.arch.about.get("vocab_size") or 1)
        weights = Wav2Vec2Model(load_with_head(kind, config, folder), False).state_dict()
        return self.with_our_rows(weights, folder)

    def transcribe(
        self, model: Wav2Vec2Model, inputs: Tensor, lengths_b: Tensor, settings: Wav2Vec2Decode
    ) -> list[list[Emission]]:
        log_probs_bsv, kept_b = model(inputs, lengths_b.cpu(), cache=self.layer_cache)
        return [
            [emission._replace(frame=emission.frame * model.stride // HOP) for emission in text]
            for text in self.search(model, log_probs_bsv, kept_b, settings)
        ]

    @property
    def ctc_seconds(self) -> float:  # type: ignore[override]
        return math.prod(self._class_and_config(1)[1].conv_stride) / self.sample_rate

    def log_probs(self, model: Wav2Vec2Model, samples: Samples) -> Tensor:
        return model(tensor_for(model, samples[None]), torch.tensor([len(samples)]))[0][0]

    def export(self, folder: Path, output: Path) -> list[Path]:
        """sherpa-onnx's loader for Omnilingual ASR takes any CTC model on raw samples."""
        model, (graph, tokens) = (
            self.exported_model(folder),
            (output / n for n in ONNX_FILES.values()),
        )

        def log_probs(samples_bn: Tensor) -> Tensor:
            if self.arch.normalizes:
                samples_bn = samples_bn - samples_bn.mean(1, keepdim=True)
                samples_bn = samples_bn * (samples_bn.square().mean(1, keepdim=True) + 1e-7).rsqrt()
            return model.stock.eval()(samples_bn).logits.log_softmax(-1)

        example, about = {"x": torch.zeros(1, self.sample_rate)}, {"model_type": "omnilingual-asr"}
        save_graph(model, log_probs, example, {"x": [1]}, ["log_probs"], about, graph)
        symbols, first = self.spec.tokenizer.symbols, len(SPECIALS)
        names = [
            *symbols[:first],
            *(s.upper() if self.is_upper_case else s for s in symbols[first:]),
        ]
        write_text(tokens, "".join(f"{name} {token}\n" for token, name in enumerate(names)))
        return [graph, tokens]

    def export_names(self, folder: Path) -> list[str]:
        return list(ONNX_FILES.values())

    def usage(self, folder: Path, to: str) -> Usage:
        loader = SherpaLoader("OfflineRecognizer.from_omnilingual_asr_ctc", ONNX_FILES, {})
        return Usage(self.sample_rate, loader)

    def write_published(self, model: Wav2Vec2Model, folder: Path) -> None:
        self.write_with_alphabet(stock := model.stock, folder)
        transformers.Wav2Vec2FeatureExtractor(
            do_normalize=self.arch.normalizes,
            return_attention_mask=stock.config.feat_extract_norm == "layer",
        ).save_pretrained(folder)
