"""VALL-E's autoregressive (AR) and non-autoregressive (NAR) models, and generation with them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.valle.transformer import Cache, Positions, Shape, Span, TextInput, Transformer
from voxloom.nn.layers import within
from voxloom.ops import noise
from voxloom.ops.devices import at_least_fp32


def _projected(vectors_qkd: Tensor, width: int) -> Tensor:
    """Each codebook with a variance of 1. A random projection keeps the codes' distances."""
    centred_qkd = vectors_qkd - vectors_qkd.mean(1, keepdim=True)
    tables_qkd = centred_qkd @ torch.randn(vectors_qkd.shape[2], width)
    return tables_qkd / tables_qkd.std((1, 2), keepdim=True).clamp(min=1e-9)


# The autoregressive (AR) model: the first codebook's codes, one frame after another.


GUIDE_WIDTH = 0.15  # as a share of the text


class Predicted(NamedTuple):
    """The AR model's logits, and what the guided attention loss needs."""

    logits_btk: Tensor  # one more place than the speech has frames, and one more code: the end
    first_heads: list[tuple[Tensor, Tensor]]
    visible_bnn: Tensor


class Autoregressive(nn.Module):
    """A language model over the first codebook, conditioned on text and a prompt."""

    def __init__(self, vocabulary: int, codebook_size: int, shape: Shape) -> None:
        super().__init__()
        self.end = codebook_size  # as an input, this code starts the speech
        self.text = TextInput(vocabulary, shape)
        self.codes = nn.Embedding(codebook_size + 1, shape.width)
        self.positions = Positions(shape.dropout)
        self.transformer = Transformer(shape, adaptive=False)
        self.head = nn.Linear(shape.width, codebook_size + 1, bias=False)

    @torch.no_grad()
    def take_vectors(self, vectors_qkd: Tensor) -> None:
        width = self.head.in_features
        self.codes.weight[: self.end] = table_kd = _projected(vectors_qkd[:1], width)[0]
        self.head.weight[: self.end] = table_kd * width**-0.5 / 2

    def forward(
        self,
        text: Span,
        prompt: Span,
        speech: Span,
        hidden_bt: Tensor | None = None,
        caches: list[Cache] | None = None,
    ) -> Predicted:
        """Attention is full over text and prompt, and causal over speech. Codes at `hidden_bt` are
        masked. A prompt here is a span of its own; one to be continued goes in `speech`."""
        inputs_btd = self.codes(F.pad(speech.values[..., 0], (1, 0), value=self.end))
        if hidden_bt is not None:
            inputs_btd = inputs_btd * ~F.pad(hidden_bt, (1, 0))[..., None]
        frames = inputs_btd.shape[1]
        spans = (
            self.text(text),
            self.positions(self.codes(prompt.values[..., 0]), -prompt.lengths_b),
            self.positions(inputs_btd),
        )
        real_bn = torch.cat([text.mask, prompt.mask, within(speech.lengths_b + 1, frames)], 1)
        order_n = (torch.arange(-real_bn.shape[1], 0, device=real_bn.device) + frames).clamp(min=-1)
        visible_bnn = real_bn[:, None] & (order_n <= order_n[:, None])
        hidden_bnd, heads = self.transformer(torch.cat(spans, 1), visible_bnn, None, caches)
        return Predicted(at_least_fp32(self.head(hidden_bnd[:, -frames:])), heads, visible_bnn)


class Continuation:
    """Incremental decoding with the AR model: one frame a step, with a key-value cache."""

    def __init__(
        self, model: Autoregressive, text: Span, prompt: Span, speech: Span, most_steps: int
    ) -> None:
        self._model, self._frames_b = model, speech.lengths_b
        room = sum(span.values.shape[1] for span in (text, prompt, speech)) + 1 + most_steps
        self._caches = [Cache(room) for _ in model.transformer.layers]
        first = model(text, prompt, speech, caches=self._caches)
        self._visible_b1n = first.visible_bnn[:, -1:]
        self.logits_bk = first.logits_btk.take_along_dim(speech.lengths_b[:, None, None], 1)[:, 0]

    def append(self, codes_b: Tensor) -> None:
        model, self._frames_b = self._model, self._frames_b + 1
        self._visible_b1n = F.pad(self._visible_b1n, (0, 1), value=True)
        inputs_b1d = model.positions(model.codes(codes_b[:, None]), self._frames_b)
        hidden_b1d, _ = model.transformer(inputs_b1d, self._visible_b1n, None, self._caches)
        self.logits_bk = at_least_fp32(model.head(hidden_b1d[:, 0]))


def guide_loss(predicted: Predicted, text: Span, frames_b: Tensor) -> Tensor:
    """(b, t): the guided attention loss (arXiv 1710.08969) of each layer's first head."""
    tokens, frames = text.values.shape[1], predicted.logits_btk.shape[1]
    along_b1u = (torch.arange(tokens, device=frames_b.device) + 0.5) / text.lengths_b[:, None, None]
    along_bt1 = torch.arange(frames, device=frames_b.device)[:, None] / frames_b[:, None, None]
    near_btu = -(((along_b1u - along_bt1) / GUIDE_WIDTH) ** 2) / 2
    losses = []
    for query_bnk, key_bnk in predicted.first_heads:
        scores_btn = at_least_fp32(query_bnk[:, -frames:] @ key_bnk.mT) * key_bnk.shape[2] ** -0.5
        scores_btn = scores_btn.masked_fill(~predicted.visible_bnn[:, -frames:], -1e30)
        losses.append(scores_btn.logsumexp(2) - (scores_btn[..., :tokens] + near_btu).logsumexp(2))
    return torch.stack(losses).mean(0)


# The non-autoregressive (NAR) model: one further codebook for all frames at once.


class NonAutoregressive(nn.Module):
    """Predicts a codebook from those before it, the text and a prompt."""

    def __init__(self, vocabulary: int, codebooks: int, codebook_size: int, shape: Shape) -> None:
        super().__init__()
        self.text = TextInput(vocabulary, shape)
        # A codebook's table is also the head that predicts it.
        self.tables_qkd = nn.Parameter(torch.randn(codebooks, codebook_size, shape.width) / 2)
        self.stages = nn.Embedding(codebooks - 1, shape.width)
        self.positions = Positions(shape.dropout)
        self.transformer = Transformer(shape, adaptive=True)

    @torch.no_grad()
    def take_vectors(self, vectors_qkd: Tensor) -> None:
        # Mimi's first codebook lies in a space of its own.
        parts = (
            _projected(part, self.tables_qkd.shape[2]) for part in vectors_qkd.tensor_split([1])
        )
        self.tables_qkd.copy_(torch.cat(list(parts)) / 2)

    def forward(
        self, text: Span, prompt: Span, speech: Span, prefix_b: Tensor, stage_b: Tensor
    ) -> Tensor:
        """(b, t, k) logits of codebook `stage_b`, from the codebooks before it. The prompt and
        the speech's first `prefix_b` frames show all of theirs."""
        codebooks, _, width = self.tables_qkd.shape
        frames = speech.values.shape[1]
        shown_btq = within(prefix_b, frames)[..., None] | within(stage_b, codebooks)[:, None]
        spans = (
            self.text(text),
            self.positions(self._vectors(prompt.values).sum(2), -prompt.lengths_b),
            self.positions((self._vectors(speech.values) * shown_btq[..., None]).sum(2)),
        )
        visible_b1n = torch.cat([text.mask, prompt.mask, speech.mask], 1).unsqueeze(1)
        stage_b1d = self.stages(stage_b - 1).unsqueeze(1)
        hidden_bnd, _ = self.transformer(torch.cat(spans, 1), visible_b1n, stage_b1d)
        heads_bkd = self.tables_qkd.index_select(0, stage_b)
        return at_least_fp32(hidden_bnd[:, -frames:] @ heads_bkd.mT) * width**-0.5

    def _vectors(self, codes_btq: Tensor) -> Tensor:
        codebooks, size, _ = self.tables_qkd.shape
        firsts_q = size * torch.arange(codebooks, device=codes_btq.device)
        return F.embedding(codes_btq + firsts_q, self.tables_qkd.flatten(0, 1))


# Generation: the AR model samples the first codebook, and the NAR model fills in the rest.


STEPS_BETWEEN_CHECKS = 8  # asking whether all have ended makes the host wait for the GPU
MEAN_TEMPERATURE = 0.7  # the plain mean of the later codes is muffled, and less like the speaker


class Sampling(NamedTuple):
    """How the AR model's codes are sampled."""

    temperature: float
    top_k: int  # 0 keeps all
    top_p: float
    window: int  # of repetition-aware sampling; 0 is off
    max_repeats: int


class Valle(nn.Module):
    """The AR and NAR models, which are trained separately and saved together."""

    def __init__(self, ar: Autoregressive, nar: NonAutoregressive) -> None:
        super().__init__()
        self.ar, self.nar = ar, nar

    def ar_codes(
        self,
        text: Span,
        prompt: Span,
        speech: Span,
        most_b: Tensor,
        keys_b: Tensor,
        sampling: Sampling,
    ) -> Span:
        """(b, t) codes that follow `speech`: at least one, and at most `most_b`."""
        steps, end = int(most_b.max()), self.ar.end
        continuation = Continuation(self.ar, text, prompt, speech, steps)
        continuation.logits_bk[:, end] = -torch.inf
        draws_bt2, codes_bt = noise.uniform(keys_b, steps, 2), most_b.new_zeros(len(most_b), steps)
        lengths_b = most_b
        for step in range(steps):
            recent_bw = codes_bt[:, max(0, step - sampling.window) : step]
            codes_b = sample(continuation.logits_bk, recent_bw, draws_bt2[:, step], sampling)
            lengths_b = lengths_b.where(codes_b != end, lengths_b.clamp(max=step))
            codes_bt[:, step] = codes_b.where(step < lengths_b, 0)
            if step % STEPS_BETWEEN_CHECKS == 0 and bool((lengths_b <= step).all()):
                break
            continuation.append(codes_bt[:, step])
        return Span(codes_bt[:, : int(lengths_b.max())], lengths_b)

    def nar_codes(
        self, text: Span, prompt: Span, speech: Span, prefix_b: Tensor, vectors_qkd: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`speech` with its later codebooks filled in after the prefix, greedily, and the expected
        latent: the sum of each codebook's expected vector."""
        codes_btq = speech.values.clone()
        means_btd = vectors_qkd[0, codes_btq[..., 0]]
        is_given_bt = Span(codes_btq, prefix_b).mask
        for stage in range(1, codes_btq.shape[2]):
            filled = Span(codes_btq, speech.lengths_b)
            logits_btk = self.nar(text, prompt, filled, prefix_b, torch.full_like(prefix_b, stage))
            codes_btq[..., stage] = codes_btq[..., stage].where(is_given_bt, logits_btk.argmax(2))
            shares_btk = (logits_btk / MEAN_TEMPERATURE).softmax(2)
            means_btd += shares_btk.to(vectors_qkd) @ vectors_qkd[stage]
        return codes_btq, means_btd


def sample(logits_bk: Tensor, recent_bw: Tensor, draws_b2: Tensor, sampling: Sampling) -> Tensor:
    """Top-k and top-p sampling. A code that repeats too often is sampled again from the whole
    distribution, which breaks loops (VALL-E 2, arXiv 2406.05370)."""
    chances_bk, codes_bk = (logits_bk / sampling.temperature).softmax(1).sort(descending=True)
    kept_bk = F.pad(chances_bk.cumsum(1)[:, :-1], (1, 0)) < sampling.top_p
    if sampling.top_k:
        kept_bk[:, sampling.top_k :] = False

    def drawn(weights_bk: Tensor, draws_b1: Tensor) -> Tensor:
        ends_bk = weights_bk.cumsum(1)
        return codes_bk.gather(1, (ends_bk < draws_b1 * ends_bk[:, -1:]).sum(1, keepdim=True))

    narrow_b1 = drawn(chances_bk * kept_bk, draws_b2[:, :1])
    repeats_b1 = (recent_bw == narrow_b1).sum(1, keepdim=True)
    wide_b1 = drawn(chances_bk, draws_b2[:, 1:])
    return narrow_b1.where(repeats_b1 <= sampling.max_repeats, wide_b1).squeeze(1)
