"""Encoder layers on utterances that lie end to end, for a CPU.

A CPU pays for padding, and its matrix products are slow on few frames. So the linear layers take
many utterances at once, and attention and the depthwise convolution take each alone. A layer hands
its `attention_mask` to both, and here that is a list of the utterances' sizes.

s: frames, d: the width, h: heads, k: a head's width, p: relative positions.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.parakeet import modeling_parakeet as stock

from voxloom.ops.linear import linear

PACKED_FRAMES = 1200  # enough for a matrix product at full speed


def allow_packing(layers: nn.ModuleList) -> None:
    for layer in layers:
        layer.get_submodule("self_attn").__class__ = _Attention
        layer.get_submodule("conv").__class__ = _Convolution


class _Attention(stock.ParakeetEncoderAttention):
    def forward(
        self, hidden_states: Tensor, position_embeddings: Tensor, attention_mask: Any
    ) -> tuple[Tensor, Tensor | None]:
        if not isinstance(attention_mask, list):
            return super().forward(hidden_states, position_embeddings, attention_mask)

        def heads(projection: nn.Module, inputs_1sd: Tensor) -> Tensor:
            return projection(inputs_1sd).unflatten(2, (-1, self.head_dim)).transpose(1, 2)

        positions_1hpk, outputs = heads(self.relative_k_proj, position_embeddings), []
        middle = positions_1hpk.shape[2] // 2
        projected = (heads(part, hidden_states) for part in (self.q_proj, self.k_proj, self.v_proj))
        parts = (whole_1hsk.split(attention_mask, 2) for whole_1hsk in projected)
        for queries_1hsk, keys_1hsk, values_1hsk in zip(*parts, strict=True):
            size = queries_1hsk.shape[2]
            near_1hpk = positions_1hpk[:, :, middle - size + 1 : middle + size]
            scores_1hsp = (self.scaling * (queries_1hsk + self.bias_v[:, None])) @ near_1hpk.mT
            output_1hsk = F.scaled_dot_product_attention(
                *(queries_1hsk + self.bias_u[:, None], keys_1hsk, values_1hsk),
                attn_mask=_by_key(scores_1hsp),
                dropout_p=self.attention_dropout * self.training,
                scale=self.scaling,
            )
            outputs.append(output_1hsk.transpose(1, 2).flatten(2))
        return self.o_proj(torch.cat(outputs, 1)), None


def _by_key(scores_1hsp: Tensor) -> Tensor:
    """(1, h, s, s): query i finds key j's score at position s - 1 - i + j."""
    size = scores_1hsp.shape[2]
    if size == 1:
        return scores_1hsp
    return scores_1hsp.flatten(2)[..., size - 1 : -1].unflatten(2, (size, -1))[..., :size]


class _Convolution(stock.ParakeetEncoderConvolutionModule):
    def forward(self, hidden_states: Tensor, attention_mask: Any = None) -> Tensor:
        if not isinstance(attention_mask, list):
            return super().forward(hidden_states, attention_mask)
        gated_sd = F.glu(_pointwise(self.pointwise_conv1, hidden_states[0]))
        mixed_sd = torch.cat(list(map(self._depthwise, gated_sd.split(attention_mask))))
        return _pointwise(self.pointwise_conv2, self.activation(self.norm(mixed_sd)))[None]

    def _depthwise(self, frames_sd: Tensor) -> Tensor:
        """In two dimensions, since only those have a kernel that takes channels last."""
        layer, image_1d1s = self.depthwise_conv, frames_sd[None, None].permute(0, 3, 1, 2)
        weight, padding = layer.weight[:, :, None], (0, self.padding)
        return F.conv2d(image_1d1s, weight, layer.bias, 1, padding, 1, layer.groups)[0, :, 0].T


def _pointwise(layer: nn.Conv1d, frames_sd: Tensor) -> Tensor:
    return linear(frames_sd, layer.weight[..., 0], layer.bias)
