"""EnCodec (arXiv 2210.13438) and Mimi (arXiv 2410.00037), as another model's audio tokenizer."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.families.audio_tokenizer import Coder
from voxloom.families.base import CodecShape
from voxloom.families.huggingface.backend import load_stock
from voxloom.families.huggingface.family import quiet_transformers, read_json_object
from voxloom.util.errors import VoxloomError


class EncodecCoder(Coder):
    """Turns audio into codes and back with an `EncodecModel`."""

    model: Any
    min_frames = 16  # its layers pad the start by reflection, which needs this much to mirror

    def _encode(self, audio_bn: Tensor, mask_bt1: Tensor) -> Tensor:
        quantizer = self.model.quantizer
        bits = (self.codebooks + 0.5) * np.log2(quantizer.codebook_size)
        kbps = bits * quantizer.frame_rate / 1e3
        return quantizer.encode(self.model.encoder(audio_bn[:, None]), kbps).permute(1, 2, 0)

    def _decode(self, latent_btd: Tensor) -> Tensor:
        return self.model.decoder(latent_btd.mT)

    def vectors(self) -> Tensor:
        return torch.stack([layer.codebook.embed for layer in self.model.quantizer.layers])


class MimiCoder(Coder):
    """The same with a `MimiModel`. Its first codebook has a quantiser of its own."""

    model: Any

    def _encode(self, audio_bn: Tensor, mask_bt1: Tensor) -> Tensor:
        return self.model.encode(audio_bn[:, None], num_quantizers=self.codebooks).audio_codes.mT

    def _decode(self, latent_btd: Tensor) -> Tensor:
        if hasattr((model := self.model).decoder, "upsample"):  # as in newer releases
            return model.decoder(latent_btd.mT).audio_values
        return model.decoder(model.decoder_transformer(model.upsample(latent_btd.mT).mT)[0].mT)

    @torch.no_grad()
    def vectors(self) -> Tensor:
        whole = self.model.quantizer
        parts = whole.semantic_residual_vector_quantizer, whole.acoustic_residual_vector_quantizer
        layers = [(part.output_proj, layer) for part in parts for layer in part.layers]
        return torch.stack(
            [project(layer.codebook.embed.T).T for project, layer in layers[: self.codebooks]]
        )


def _loaded(source: Path) -> tuple[Any, type[Coder]]:
    kind = read_json_object(source / "config.json").get("model_type")
    if kind not in ("encodec", "mimi"):
        raise VoxloomError(f"{source} is a {kind} model, where encodec is needed.")
    name, coder = ("MimiModel", MimiCoder) if kind == "mimi" else ("EncodecModel", EncodecCoder)
    return load_stock(getattr(quiet_transformers(), name), None, source).eval(), coder


def load_coder(folder: Path, shape: CodecShape, codebooks: int, device: str) -> Coder:
    model, coder = _loaded(folder)
    return coder(model.to(device), shape, codebooks)


def copy_codec(source: Path, folder: Path) -> CodecShape:
    """Save the model into `folder`. The shape has no digest yet."""
    model, coder = _loaded(source)
    config = model.config
    is_normalized = coder is EncodecCoder and config.normalize
    if not config.use_causal_conv or is_normalized or config.audio_channels != 1:
        raise VoxloomError(
            f"The codec {source} is not causal, mono and unnormalised, so its codes would "
            "depend on their batch. Use one such as facebook/encodec_24khz or kyutai/mimi."
        )
    model.save_pretrained(folder)
    hop = int(config.hop_length if coder is EncodecCoder else config.frame_size)
    return CodecShape(config.sampling_rate, hop, config.num_quantizers, config.codebook_size, "")
