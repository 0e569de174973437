"""Parakeet's own layers, run so that no utterance depends on its batch.

b: utterances, n: samples, t: 10 ms frames, m: mel bins, s: encoder frames, d: the width,
u: tokens so far, j: the joiner's width. Lengths are on the host.
"""

from typing import Any, Self

import torch
from more_itertools import constrained_batches
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers.activations import ACT2FN

from voxloom.families.huggingface.family import HOP
from voxloom.families.huggingface.parakeet import packing
from voxloom.families.huggingface.parakeet.family import SUBSAMPLING
from voxloom.families.layer_cache import LayerCache
from voxloom.nn.layers import within
from voxloom.ops.devices import at_least_fp32, beside, full_precision, uses_cpu_methods
from voxloom.ops.linear import use_fast_linear
from voxloom.ops.tdt import Joiner

LAYERS_FOR_EACH_UPPER = 6
LEAST_FRAMES = 2  # for a deviation
State = tuple[Tensor, Tensor]  # of the LSTM, each (layers, b, j)


def lower_count(layers: int) -> int:
    return layers - max(1, layers // LAYERS_FOR_EACH_UPPER)


def encoder_frames(frames_b: Tensor) -> Tensor:
    return (frames_b + SUBSAMPLING - 1) // SUBSAMPLING


def _run(
    layers: nn.ModuleList, hidden_bsd: Tensor, mask: Tensor | list[int], positions: Tensor
) -> Tensor:
    for layer in layers:
        hidden_bsd = layer(hidden_bsd, attention_mask=mask, position_embeddings=positions)
    return hidden_bsd


class LowerLayers(nn.Module):
    """The features, the subsampling and most of the encoder. They never have dropout."""

    filters_mf: Tensor
    packs = True

    def __init__(self, encoder: Any, extractor: Any) -> None:
        super().__init__()
        self.subsampling, self.positions = encoder.subsampling, encoder.encode_positions
        self.layers = encoder.layers[: lower_count(len(encoder.layers))]
        self._scale, self._preemphasis = encoder.input_scale, extractor.preemphasis or 0.0
        self._fft_size, self._window = extractor.n_fft, extractor.win_length
        self.about = self._scale, self._preemphasis, self._fft_size, self._window
        self.register_buffer("filters_mf", extractor.mel_filters.clone(), persistent=False)

    def log_mel(self, samples_bn: Tensor, sizes_b: Tensor) -> tuple[Tensor, Tensor]:
        """(b, t, m), normalised over each utterance; and each one's frames."""
        frames_b = (sizes_b // HOP).clamp(min=LEAST_FRAMES)
        samples_bn = F.pad(samples_bn, (0, max(0, LEAST_FRAMES * HOP - samples_bn.shape[1])))
        samples_bn = samples_bn - self._preemphasis * F.pad(samples_bn[:, :-1], (1, 0))
        samples_bn = samples_bn * within(beside(samples_bn, sizes_b), samples_bn.shape[1])
        with full_precision(samples_bn):
            window = torch.hann_window(self._window, periodic=False).to(samples_bn)
            framing = self._fft_size, HOP, self._window, window
            spectrum = torch.stft(samples_bn, *framing, pad_mode="constant", return_complex=True)
            logs_btm = (self.filters_mf @ spectrum[..., :-1].abs().square() + 2**-24).log().mT
        counts_b11 = beside(logs_btm, frames_b)[:, None, None]
        real_bt1 = within(counts_b11.flatten(), logs_btm.shape[1])[..., None]
        centred_btm = (logs_btm - (logs_btm * real_bt1).sum(1, True) / counts_b11) * real_bt1
        deviation_b1m = (centred_btm.square().sum(1, True) / (counts_b11 - 1)).sqrt()
        return centred_btm / (deviation_b1m + 1e-5), frames_b

    def forward(self, mel_btm: Tensor, frames_b: Tensor) -> Tensor:
        if uses_cpu_methods(mel_btm):
            rows = zip(mel_btm, frames_b.tolist(), strict=True)
            alone = [self.subsampling(mel_tm[None, :frames])[0] for mel_tm, frames in rows]
            hidden_bsd = pad_sequence(alone, batch_first=True)
        else:
            hidden_bsd = self.subsampling(
                mel_btm, within(beside(mel_btm, frames_b), mel_btm.shape[1])
            )
        return self.through(self.layers, self._scale * hidden_bsd, encoder_frames(frames_b))

    def through(self, layers: nn.ModuleList, hidden_bsd: Tensor, kept_b: Tensor) -> Tensor:
        if not (self.packs and uses_cpu_methods(hidden_bsd)):
            real_bs = within(beside(hidden_bsd, kept_b), hidden_bsd.shape[1])
            sees_b1ss = (real_bs[:, None] & real_bs[..., None])[:, None]
            return _run(layers, hidden_bsd, sees_b1ss, self.positions(hidden_bsd))
        rows, outputs = zip(hidden_bsd, kept_b.tolist(), strict=True), list[Tensor]()
        utterances = [hidden_sd[:kept] for hidden_sd, kept in rows]
        for group in constrained_batches(utterances, packing.PACKED_FRAMES, strict=False):
            sizes, positions = list(map(len, group)), self.positions(max(group, key=len)[None])
            outputs += _run(layers, torch.cat(group)[None], sizes, positions)[0].split(sizes)
        return pad_sequence(outputs, batch_first=True)

    def alone(self, samples_n: Tensor) -> Tensor:
        return self(*self.log_mel(samples_n[None], torch.tensor([len(samples_n)])))[0]


class EncoderModel(nn.Module):
    """What every head shares. `lower` is all of the encoder but its last sixth, `upper`."""

    def __init__(self, encoder: Any, extractor: Any) -> None:
        super().__init__()
        use_fast_linear(encoder)
        packing.allow_packing(encoder.layers)
        self.lower = LowerLayers(encoder, extractor)
        self.upper = encoder.layers[len(self.lower.layers) :]

    def train(self, mode: bool = True) -> Self:
        """BatchNorm keeps its published statistics, since a batch's would mix utterances."""
        super().train(mode)
        for module in self.upper.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
        self.lower.eval()
        return self

    def encode(
        self,
        samples_bn: Tensor,
        sizes_b: Tensor,
        cache: LayerCache,
        masked_btm: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(b, s, d), and each utterance's frames."""
        if masked_btm is None and cache.serves(self.lower):
            audio = samples_bn, sizes_b
            hidden_bsd, kept_b = cache.outputs(
                self.lower, self.lower.alone, *audio, self.lower.about
            )
        else:
            mel_btm, frames_b = self.lower.log_mel(samples_bn, sizes_b)
            mel_btm = mel_btm if masked_btm is None else mel_btm.masked_fill(masked_btm, 0)
            hidden_bsd, kept_b = self.lower(mel_btm, frames_b), encoder_frames(frames_b)
        return self.lower.through(self.upper, hidden_bsd, kept_b), kept_b

    def encode_mel(self, mel_bmt: Tensor, frames_b: Tensor) -> tuple[Tensor, Tensor]:
        """From the features as other runtimes give them."""
        kept_b = encoder_frames(frames_b)
        return self.lower.through(self.upper, self.lower(mel_bmt.mT, frames_b), kept_b), kept_b


class CtcModel(EncoderModel):
    """The encoder and one linear layer."""

    def __init__(self, encoder: Any, extractor: Any, vocabulary: int) -> None:
        super().__init__(encoder, extractor)
        self.head = nn.Linear(encoder.config.hidden_size, vocabulary)

    def log_probs(self, hidden_bsd: Tensor) -> Tensor:
        return at_least_fp32(self.head(hidden_bsd)).log_softmax(-1)


class Predictor(nn.Module):
    """An LSTM over the tokens so far, the first of which is the blank."""

    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)
        self.output = nn.Linear(width, width)

    def forward(self, tokens_bu: Tensor) -> Tensor:
        with full_precision(tokens_bu):  # not every device has an LSTM in half precision
            hidden_buj = self.lstm(self.embedding(tokens_bu))[0]
        return self.output(hidden_buj)

    def start(self, size: int) -> tuple[Tensor, State]:
        zeros = self.output.bias.new_zeros(self.lstm.num_layers, size, self.lstm.hidden_size)
        return self.step(zeros.new_zeros(size, dtype=torch.long), (zeros, zeros))

    def step(self, tokens_b: Tensor, state: State) -> tuple[Tensor, State]:
        """One token, in plain operations: `nn.LSTM` would lay its weights out anew at each call."""
        below_bj, outputs, cells = self.embedding(tokens_b), [], []
        for layer, weights in enumerate(self.lstm.all_weights):
            from_input, from_state, input_bias, state_bias = weights
            gates = F.linear(below_bj, from_input, input_bias)
            gates = gates + F.linear(state[0][layer], from_state, state_bias)
            taken, kept, new, shown = gates.chunk(4, 1)
            cells.append(kept.sigmoid() * state[1][layer] + taken.sigmoid() * new.tanh())
            outputs.append(below_bj := shown.sigmoid() * cells[-1].tanh())
        return self.output(below_bj), (torch.stack(outputs), torch.stack(cells))


class TransducerModel(EncoderModel):
    """The published head is two here: `head` has a row for each token, and a TDT `durations`."""

    def __init__(self, encoder: Any, extractor: Any, vocabulary: int, config: Any) -> None:
        super().__init__(encoder, extractor)
        width, self.lengths = config.decoder_hidden_size, tuple(getattr(config, "durations", ()))
        self.max_symbols, self._activation = config.max_symbols_per_step, ACT2FN[config.hidden_act]
        self.from_audio = nn.Linear(encoder.config.hidden_size, width)
        self.predictor = Predictor(vocabulary, width, config.num_decoder_layers)
        self.head = nn.Linear(width, vocabulary)
        self.durations = nn.Linear(width, len(self.lengths)) if self.lengths else None

    @property
    def joiner(self) -> Joiner:
        heads = [self.head, self.durations] if self.durations else [self.head]
        weight, bias = (torch.cat([getattr(h, key) for h in heads]) for key in ("weight", "bias"))
        return Joiner(self._activation, weight, bias, self.lengths)

    def logits(self, audio_nj: Tensor, text_nj: Tensor) -> tuple[Tensor, Tensor]:
        """Of the tokens, and of the durations. An RNN-T has none of those."""
        hidden_nj = self._activation(audio_nj + text_nj)
        durations_nd = self.durations(hidden_nj) if self.durations else hidden_nj[:, :0]
        return at_least_fp32(self.head(hidden_nj)), at_least_fp32(durations_nd)
