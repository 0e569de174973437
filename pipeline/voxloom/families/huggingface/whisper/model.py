"""Whisper's own layers, with a forward pass for training that does not pay for the padding.

Whisper's input is always 30 s. Cutting the silence off changes its output, so a model that is tuned
that way is worse in other runtimes. Here the silence stays, but pooled: its frames differ only in
their positions, so a few means stand for them all, and attention weights each mean by the number of
frames in it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.audio.mel import mel_filters
from voxloom.families.huggingface.family import HOP
from voxloom.ops.devices import at_least_fp32, full_precision
from voxloom.ops.linear import linear, use_fast_linear

FFT_SIZE = 400
REACH = 8  # frames past an utterance's end, after which no window or convolution holds any of it
UNKNOWN = -1  # in place of a language's token


class FrontEnd(nn.Module):
    """Whisper's features and its languages, which any engine needs."""

    usual_language: Tensor  # the token for a training utterance that names none
    only_language: Tensor  # the token for decoding, if all of the training was in one language
    filters_mf: Tensor

    def __init__(self, positions: int, mel_bins: int) -> None:
        super().__init__()
        self.window = 2 * positions
        self.register_buffer("usual_language", torch.tensor(UNKNOWN))
        self.register_buffer("only_language", torch.tensor(UNKNOWN))
        filters_mf = torch.tensor(mel_filters(FFT_SIZE, mel_bins).T)
        self.register_buffer("filters_mf", filters_mf, persistent=False)

    def log_mel(self, samples_bn: Tensor, frames: int) -> tuple[Tensor, Tensor]:
        """(b, m, frames), and (b, 1, 1): the value that each utterance's silence has."""
        samples_bn = F.pad(samples_bn, (0, frames * HOP - samples_bn.shape[1]))
        with full_precision(samples_bn):
            window = torch.hann_window(FFT_SIZE, dtype=samples_bn.dtype, device=samples_bn.device)
            spectrum = torch.stft(samples_bn, FFT_SIZE, HOP, window=window, return_complex=True)
            logs_bmt = (self.filters_mf @ spectrum[..., :-1].abs().square()).clamp(1e-10).log10()
        floor = (logs_bmt.amax((1, 2), keepdim=True) - 8).clamp(-10)
        return logs_bmt.maximum(floor) / 4 + 1, floor / 4 + 1


class Unbuilt(FrontEnd):
    """A model's weights. Importing its layers takes longer than CTranslate2 takes for minutes of
    audio, so they are built only if they are needed."""

    def __init__(
        self, positions: int, weights: dict[str, Tensor], build: Callable[[], "WhisperModel"]
    ) -> None:
        super().__init__(positions, weights["encoder.conv1.weight"].shape[1])
        self.weights, self.built = weights, cache(build)
        self.only_language = weights["only_language"]
        self.placed = nn.Parameter(torch.zeros(0))  # callers find a model's device by a parameter


class WhisperModel(FrontEnd):
    """b: utterances, t: 10 ms frames, m: mel bins, s: encoder frames, k: pooled ones, u: text."""

    stock: Any

    def __init__(self, stock: Any) -> None:
        super().__init__(stock.config.max_source_positions, stock.config.num_mel_bins)
        use_fast_linear(stock)
        vars(self)["stock"] = stock.eval()  # not a submodule, or weights would have two names
        self.encoder, self.decoder = stock.model.encoder.train(), stock.model.decoder.train()
        self.encoder.embed_positions.requires_grad_(False)

    def encode_whole(self, samples_bn: Tensor, masked_bmt: Tensor | None = None) -> Tensor:
        """(b, s, d) of whole windows, as other runtimes compute it."""
        return self.encode_mel(_masked(self.log_mel(samples_bn, self.window)[0], masked_bmt))

    def encode_mel(self, mel_bmt: Tensor) -> Tensor:
        return self._layers(self._convolved(mel_bmt) + self.encoder.embed_positions.weight, None)

    def pooling_pays(self, frames: int, pooled: int) -> bool:
        """Whether audio this long leaves more silence than `pooled`. If not, nothing is pooled."""
        return self.window // 2 - (frames + 5) // 2 > pooled

    def encode(
        self, samples_bn: Tensor, frames_b: Tensor, pooled: int, masked_bmt: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(b, s + k, d), and the bias that attention to it needs. `masked_bmt` masks the input."""
        positions_sd = self.encoder.embed_positions.weight
        frames = min(self.window, (samples_bn.shape[1] // HOP + REACH + 1) // 2 * 2)
        mel_bmt, silence = self.log_mel(samples_bn, frames)
        speech_bsd = self._convolved(_masked(mel_bmt, masked_bmt)) + positions_sd[: frames // 2]

        # The silence starts at each utterance's own end, so that its batch changes nothing.
        last, device = len(positions_sd), samples_bn.device
        kept_b = ((frames_b + 5) // 2).clamp(max=last)[:, None]
        edges_bk = kept_b + torch.arange(pooled + 1, device=device) * (last - kept_b) // pooled
        positions, widths_bk = torch.arange(last, device=device), edges_bk.diff()
        inside_bks = (edges_bk[:, :-1, None] <= positions) & (positions < edges_bk[:, 1:, None])
        shares_bks = inside_bks.to(positions_sd.dtype) / widths_bk.clamp(min=1)[..., None]
        # The window's last frame is the only one whose convolution sees past the end.
        quiet_b4d = self._convolved(silence.expand(-1, mel_bmt.shape[1], REACH))
        quiet, last_frame_offset = quiet_b4d[:, 1:2], quiet_b4d[:, 3:] - quiet_b4d[:, 1:2]
        silence_bkd = quiet + shares_bks @ positions_sd + shares_bks[..., -1:] * last_frame_offset

        counts_bs = torch.cat([positions[: frames // 2] < kept_b, widths_bk], 1)
        bias = counts_bs.to(positions_sd.dtype).log()[:, None, None]
        return self._layers(torch.cat([speech_bsd, silence_bkd], 1), bias), bias

    def encode_alone(self, samples_n: Tensor, pooled: int) -> Tensor:
        """(s + k, d + 1): what `encode` gives one utterance, and the frames that each row pools."""
        if not self.pooling_pays(frames := len(samples_n) // HOP, pooled):
            return F.pad(self.encode_whole(samples_n[None])[0], (0, 1), value=1)
        hidden_1sd, bias = self.encode(samples_n[None], torch.tensor([frames]), pooled)
        return torch.cat([hidden_1sd[0], bias.exp().round().view(-1, 1)], 1)

    def _layers(self, hidden_bsd: Tensor, bias: Tensor | None) -> Tensor:
        # Each sum would keep the convolution's layout, and each layer would then copy it twice.
        hidden_bsd = F.dropout(hidden_bsd.contiguous(), self.encoder.dropout, self.training)
        for layer in self.encoder.layers:
            hidden_bsd = layer(hidden_bsd, bias)
        return self.encoder.layer_norm(hidden_bsd)

    def _convolved(self, mel_bmt: Tensor) -> Tensor:
        return F.gelu(self.encoder.conv2(F.gelu(self.encoder.conv1(mel_bmt)))).mT

    def decode(self, tokens_bu: Tensor, encoded_bsd: Tensor, bias: Tensor | None) -> Tensor:
        """(b, u, d): the state that predicts the token after each."""
        decoder, size = self.decoder, tokens_bu.shape[1]
        hidden_bud = decoder.embed_tokens(tokens_bu) + decoder.embed_positions.weight[:size]
        hidden_bud = F.dropout(hidden_bud, decoder.dropout, self.training)
        causal = hidden_bud.new_full((1, 1, size, size), -torch.inf).triu(1)
        for layer in decoder.layers:
            hidden_bud = layer(hidden_bud, causal, encoded_bsd, encoder_attention_mask=bias)
        return decoder.layer_norm(hidden_bud)

    def logits(self, hidden_nd: Tensor) -> Tensor:
        return at_least_fp32(linear(hidden_nd, self.decoder.embed_tokens.weight))

    def log_probs(self, hidden_nd: Tensor) -> Tensor:
        return self.logits(hidden_nd).log_softmax(-1)

    def language_scores(
        self, encoded_bsd: Tensor, bias: Tensor | None, start: int, languages: range
    ) -> Tensor:
        """(b, languages): each language's log-probability."""
        tokens = torch.full((len(encoded_bsd), 1), start, device=encoded_bsd.device)
        scores = self.log_probs(self.decode(tokens, encoded_bsd, bias)[:, 0])
        return scores[:, languages.start : languages.stop].log_softmax(-1)


def _masked(mel_bmt: Tensor, masked_bmt: Tensor | None) -> Tensor:
    if masked_bmt is None:
        return mel_bmt
    return mel_bmt.masked_fill(F.pad(masked_bmt, (0, mel_bmt.shape[2] - masked_bmt.shape[2])), 0)
