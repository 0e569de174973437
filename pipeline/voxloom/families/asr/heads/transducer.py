"""A transducer with a stateless prediction network (Ghodsi et al. 2020). Token 0 is the blank."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoders.base import Encoder
from voxloom.nn.layers import blank_head

NOTHING = -1  # fills the context before the first blank, as sherpa-onnx does


class Predictor(nn.Module):
    """The stateless prediction network, which sees only the last few tokens."""

    def __init__(self, vocabulary: int, context: int, width: int, dropout: float) -> None:
        super().__init__()
        self.start = (*[NOTHING] * (context - 1), 0)
        self.embedding = nn.Embedding(vocabulary, width)
        self.mix = nn.Sequential(nn.Linear(context * width, width), nn.ReLU(), nn.Dropout(dropout))

    def forward(self, context_xc: Tensor) -> Tensor:
        """Encode the last c tokens. x stands for any leading dimensions."""
        embedded_xcd = self.embedding(context_xc.clamp(min=0)) * (context_xc >= 0)[..., None]
        return self.mix(embedded_xcd.flatten(-2))

    def contexts(self, tokens_bu: Tensor) -> Tensor:
        """(b, u + 1, c): the context before each token, and after the last."""
        padded = F.pad(F.pad(tokens_bu, (1, 0)), (len(self.start) - 1, 0), value=NOTHING)
        return padded.unfold(1, len(self.start), 1)


class Joiner(nn.Module):
    """Gives token logits for a frame and a context. Each is projected before they are paired."""

    def __init__(self, encoder_width: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.from_audio = nn.Linear(encoder_width, width)
        self.from_text = nn.Linear(width, width)
        self.output = blank_head(width, vocabulary)

    def forward(self, audio_xj: Tensor, text_xj: Tensor) -> Tensor:
        return self.output(torch.tanh(audio_xj + text_xj))

    def in_band(self, audio_btj: Tensor, text_buj: Tensor, places_bts: Tensor) -> Tensor:
        """Logits (b, t, s, v) of each frame with the s token positions in its band."""
        size, places, width = text_buj.shape
        rows_bts = places_bts + places * torch.arange(size, device=places_bts.device)[:, None, None]
        text_btsj = text_buj.flatten(0, 1).index_select(0, rows_bts.flatten())
        return self(audio_btj[:, :, None], text_btsj.view(*places_bts.shape, width))


class TransducerModel(nn.Module):
    """Any encoder with a prediction network and a joiner."""

    def __init__(
        self,
        encoder: Encoder,
        vocabulary: int,
        context: int,
        width: int,
        dropout: float,
        with_ctc: bool,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.predictor = Predictor(vocabulary, context, width, dropout)
        self.joiner = Joiner(encoder.width, width, vocabulary)
        # Only training uses the rest: the simple joiner's two halves, and the CTC head.
        self.simple_audio = nn.Linear(encoder.width, vocabulary)
        self.simple_text = blank_head(width, vocabulary)
        self.ctc = blank_head(encoder.width, vocabulary) if with_ctc else None

    def predict(self, context_xc: Tensor) -> Tensor:
        return self.joiner.from_text(self.predictor(context_xc))
