"""An encoder with a CTC head and an attention decoder (Kim et al. 2017, arXiv 1609.06773)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoders.base import Encoder
from voxloom.nn.layers import (
    FeedForward,
    Rotation,
    SelfAttention,
    blank_head,
    join_heads,
    position_angles,
    split_heads,
    within,
)
from voxloom.ops.attention import attend
from voxloom.ops.devices import at_least_fp32

IGNORED = -100


class CrossAttention(nn.Module):
    """Attention from the text so far to the encoder's frames."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, text_bud: Tensor, audio_bsd: Tensor, is_speech_bs: Tensor) -> Tensor:
        parts = self.query(self.norm(text_bud)), *self.key_value(audio_bsd).chunk(2, dim=-1)
        query, key, value = (split_heads(part, self.heads) for part in parts)
        mixed = attend(query, key, value, is_speech_bs[:, None, None])
        return self.dropout(self.output(join_heads(mixed)))


class DecoderBlock(nn.Module):
    """Causal self-attention, cross-attention and a feed-forward module."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads, dropout)
        self.cross_attention = CrossAttention(width, heads, dropout)
        self.feed_forward = FeedForward(width, hidden, dropout)

    def forward(
        self, text_bud: Tensor, rotate: Rotation, audio_bsd: Tensor, is_speech_bs: Tensor
    ) -> Tensor:
        text_bud = text_bud + self.attention(text_bud, rotate, None)
        text_bud = text_bud + self.cross_attention(text_bud, audio_bsd, is_speech_bs)
        return text_bud + self.feed_forward(text_bud)


class AttentionDecoder(nn.Module):
    """Scores a text given the audio, as a second loss in training and for rescoring.

    Token 0 both starts and ends a text.
    """

    def __init__(
        self, vocabulary: int, layers: int, width: int, heads: int, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.head_width = width // heads
        self.embedding = nn.Embedding(vocabulary, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(
            DecoderBlock(width, heads, hidden, dropout) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, audio_bsd: Tensor, kept_b: Tensor, tokens_bu: Tensor) -> Tensor:
        """Logits (b, u + 1, vocabulary) for each token and for the end."""
        text_bud = self.dropout(with_positions(self.embedding(F.pad(tokens_bu, (1, 0)))))
        # The encoder's rotary positions are relative, and the decoder needs absolute ones.
        audio_bsd = with_positions(audio_bsd)
        is_speech_bs = within(kept_b, audio_bsd.shape[1])
        rotate = Rotation(torch.arange(text_bud.shape[1], device=kept_b.device), self.head_width)
        for block in self.blocks:
            text_bud = block(text_bud, rotate, audio_bsd, is_speech_bs)
        return self.head(self.norm(text_bud))

    def loss(
        self,
        audio_bsd: Tensor,
        kept_b: Tensor,
        tokens_bu: Tensor,
        lengths_b: Tensor,
        smoothing: float = 0.0,
    ) -> Tensor:
        """Each text's negative log-probability, its end included. `tokens_bu` is padded with 0."""
        logits_buv = at_least_fp32(self(audio_bsd, kept_b, tokens_bu))
        targets_bu = F.pad(tokens_bu, (0, 1))
        targets_bu = targets_bu.masked_fill(~within(lengths_b + 1, targets_bu.shape[1]), IGNORED)
        losses = F.cross_entropy(
            logits_buv.flatten(0, 1),
            targets_bu.flatten(),
            ignore_index=IGNORED,
            label_smoothing=smoothing,
            reduction="none",
        )
        return losses.view_as(targets_bu).sum(1)


def with_positions(hidden_btd: Tensor) -> Tensor:
    positions_t = torch.arange(hidden_btd.shape[1], device=hidden_btd.device)
    angles = position_angles(positions_t, hidden_btd.shape[2])
    return hidden_btd + torch.cat([angles.sin(), angles.cos()], dim=-1)


class CtcModel(nn.Module):
    """Any encoder with a linear CTC output, and perhaps an attention decoder."""

    def __init__(self, encoder: Encoder, decoder: AttentionDecoder | None, vocabulary: int) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.ctc = blank_head(encoder.width, vocabulary)

    def log_probs(self, hidden_bsd: Tensor) -> Tensor:
        return at_least_fp32(self.ctc(hidden_bsd)).log_softmax(-1)
