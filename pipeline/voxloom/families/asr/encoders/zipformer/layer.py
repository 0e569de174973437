"""One Zipformer layer. Its attention weights are computed once, and three modules use them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.settings import StreamingZipformerArch, ZipformerArch
from voxloom.nn.layers import depthwise, join_heads, split_heads
from voxloom.ops.linear import Linear

FIRST_SHARE, LEAST_SHARE = 0.9, 0.2  # of a layer's change that its bypass lets through
MOST_LOG_SCALE = 1.5
SWOOSH_SLOPE = 0.08


def swoosh_l(values: Tensor) -> Tensor:
    return _swoosh(values, 4.0, 0.035)


def swoosh_r(values: Tensor) -> Tensor:
    return _swoosh(values, 1.0, 0.313261687)


def _swoosh(values: Tensor, knee: float, drop: float) -> Tensor:
    if torch.compiler.is_compiling():
        return F.softplus(values - knee) - SWOOSH_SLOPE * values - drop
    return _Swoosh.apply(values, knee, drop)


class _Swoosh(torch.autograd.Function):
    """A softplus less a slope (equation 4), in fewer passes than autograd would make."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, knee: float, drop: float) -> Tensor:
        shifted = values - knee
        ctx.save_for_backward(shifted)
        return F.softplus(shifted).sub_(values, alpha=SWOOSH_SLOPE).sub_(drop).to(values.dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0].sigmoid().sub_(SWOOSH_SLOPE).mul_(gradients[0]), None, None


def quiet_linear(inputs: int, outputs: int, scale: float, bias: bool = True) -> Linear:
    """A linear layer whose first weights are `scale` times the usual size."""
    layer = Linear(inputs, outputs, bias)
    with torch.no_grad():
        for weight in layer.parameters():
            weight.mul_(scale)
    return layer


class BiasNorm(nn.Module):
    """Divides by the RMS distance from a learned point, so that a vector keeps some length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(1e-4 * torch.randn(width))
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, hidden_btd: Tensor) -> Tensor:
        distance_bt1 = torch.linalg.vector_norm(hidden_btd - self.bias, dim=-1, keepdim=True)
        return hidden_btd * (self.log_scale.exp() * math.sqrt(len(self.bias)) / distance_bt1)


class Bypass(nn.Module):
    """Moves each channel a learned share of the way from a module's input to its output."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.full((width,), FIRST_SHARE))

    def forward(self, before: Tensor, after: Tensor, keep_b11: Tensor | None = None) -> Tensor:
        share = self.share if keep_b11 is None else self.share * keep_b11
        return torch.addcmul(before, after - before, share)


class Downsample(nn.Module):
    """A learned weighted mean of each few frames. An utterance's last frame fills its last few."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(factor))

    def forward(self, hidden_btd: Tensor, kept_b: Tensor) -> Tensor:
        (size, frames, width), factor, device = hidden_btd.shape, len(self.logits), kept_b.device
        firsts_s = factor * torch.arange((frames + factor - 1) // factor, device=device)
        places_sf = firsts_s[:, None] + torch.arange(factor, device=device)
        last_b11 = (kept_b.clamp(1, frames) - 1)[:, None, None]
        rows_bsf = (
            places_sf.minimum(last_b11) + frames * torch.arange(size, device=device)[:, None, None]
        )
        taken = hidden_btd.flatten(0, 1).index_select(0, rows_bsf.flatten())
        return (taken.view(*rows_bsf.shape, width) * self.logits.softmax(0)[:, None]).sum(2)


def distance_codes(distances_n: Tensor, width: int) -> Tensor:
    """(n, width). Far distances are squeezed together, so the code has no longest utterance."""
    distances_n, knee = distances_n.float(), math.sqrt(width)
    squeezed_n = knee * distances_n.sign() * torch.log1p(distances_n.abs() / knee)
    turns_c = torch.arange(1, width // 2 + 1, device=distances_n.device)
    angles_nc = torch.atan(squeezed_n * (2 * math.pi / width))[:, None] * turns_c
    waves = torch.stack([angles_nc.cos(), angles_nc.sin()], dim=2).flatten(1)
    return torch.cat([waves[:, :-1], torch.ones_like(waves[:, :1])], dim=1)


POSITION_QUERY = 4  # values of each head's query that meet the code for a distance
BRANCH = 0.05  # the first weights of a branch's last layer, as a share of the usual size
Held = Tensor | None  # a stream's earlier frames, as (b, frames, x)


class Layout(NamedTuple):
    """What the layers of a stack share."""

    codes: Tensor  # (t + k - 1, position width), for a key's place less its query's, from 1 - k up
    penalty: Tensor  # added to the scores (b, h, t, k): very low where a key is hidden
    is_real_bt1: Tensor
    chunk: int  # frames in a segment, or 0


class LayerState(NamedTuple):
    """What a layer keeps of earlier segments, in the order that sherpa-onnx passes it."""

    key: Held = None
    nonlinear: Held = None
    first_value: Held = None
    second_value: Held = None
    first_convolution: Held = None
    second_convolution: Held = None


def _joined(held: Held, new: Tensor) -> tuple[Tensor, Held]:
    """The held frames before the new ones, and as many to hold for the next segment."""
    if held is None:
        return new, None
    whole = torch.cat([held, new], dim=1)
    return whole, whole[:, new.shape[1] :]


class AttentionWeights(nn.Module):
    """Scores each key by its content and by its distance from the query."""

    def __init__(self, width: int, heads: int, query_width: int, position_width: int) -> None:
        super().__init__()
        self.heads, self.sizes = heads, [heads * query_width] * 2 + [heads * POSITION_QUERY]
        self.project = quiet_linear(width, sum(self.sizes), query_width**-0.25)
        self.distance = quiet_linear(position_width, self.sizes[2], BRANCH, bias=False)

    def forward(self, hidden_btd: Tensor, layout: Layout, held: Held) -> tuple[Tensor, Held]:
        query, key, place = self.project(hidden_btd).split(self.sizes, dim=-1)
        key, held = _joined(held, key)
        query, key, place = (split_heads(part, self.heads) for part in (query, key, place))
        by_distance = place @ split_heads(self.distance(layout.codes[None]), self.heads).mT
        scores = (query @ key.mT).add_(_by_key(by_distance, key.shape[2])).add_(layout.penalty)
        return scores.softmax(-1).to(query.dtype), held


def _by_key(scores_bhtn: Tensor, keys: int) -> Tensor:
    """From a column for each distance to one for each key: each row starts one further left."""
    frames, columns = scores_bhtn.shape[2:]
    if torch.compiler.is_compiling():  # symbolic sizes cannot prove that the view below fits
        queries_t, keys_k = (torch.arange(n, device=scores_bhtn.device) for n in (frames, keys))
        places_tk = keys_k - queries_t[:, None] + (frames - 1)
        return scores_bhtn.gather(3, places_tk.expand(*scores_bhtn.shape[:2], -1, -1))
    (size, heads), whole = scores_bhtn.shape[:2], scores_bhtn.contiguous()
    strides = heads * frames * columns, frames * columns, columns - 1, 1
    return whole.as_strided((size, heads, frames, keys), strides, frames - 1)


class Attention(nn.Module):
    """Averages a projection of the frames with the layer's attention weights."""

    def __init__(self, width: int, values: int) -> None:
        super().__init__()
        self.project, self.output = Linear(width, values), quiet_linear(values, width, BRANCH)

    def forward(self, hidden_btd: Tensor, weights_bhtk: Tensor, held: Held) -> tuple[Tensor, Held]:
        values, held = _joined(held, self.project(hidden_btd))
        mixed = weights_bhtk @ split_heads(values, weights_bhtk.shape[1])
        return self.output(join_heads(mixed)), held


class NonlinearAttention(nn.Module):
    """Attention by the first head, with a gate before it and another after."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = 3 * width // 4
        self.project, self.output = Linear(width, 3 * inner), quiet_linear(inner, width, BRANCH)

    def forward(self, hidden_btd: Tensor, weights_btk: Tensor, held: Held) -> tuple[Tensor, Held]:
        before, values, after = self.project(hidden_btd).chunk(3, dim=-1)
        values, held = _joined(held, values * before.contiguous().tanh())
        return self.output((weights_btk @ values) * after), held


class FeedForward(nn.Module):
    """Its dropout hides a channel from a whole utterance."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.project, self.output = Linear(width, inner), quiet_linear(inner, width, 2 * BRANCH)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden_btd: Tensor) -> Tensor:
        inner = swoosh_l(self.project(hidden_btd))
        if self.training and self.dropout.p:
            inner = inner * self.dropout(torch.ones_like(inner[:, :1]))
        return self.output(inner)


class Convolution(nn.Module):
    """A gate and a depthwise convolution. To stream, that stays inside each segment, and a second
    one reads the frames before."""

    def __init__(self, width: int, kernel: int, streams: bool) -> None:
        super().__init__()
        self.project, self.output = Linear(width, 2 * width), quiet_linear(width, width, BRANCH)
        self.reach = reach = kernel // 2
        self.centred = nn.Conv2d(width, width, (1, kernel), padding=(0, reach), groups=width)
        if streams:
            self.causal = nn.Conv2d(width, width, (1, reach + 1), groups=width)
            self.edges = nn.Parameter(torch.zeros(2, kernel, width))  # gains at a segment's ends

    def forward(self, hidden_btd: Tensor, layout: Layout, held: Held) -> tuple[Tensor, Held]:
        gated = F.glu(self.project(hidden_btd)) * layout.is_real_bt1
        if not (chunk := layout.chunk):
            return self.output(swoosh_r(depthwise(self.centred, gated))), None
        spare = chunk - self.edges.shape[1]  # negative, it crops
        gains = 1 + F.pad(self.edges[0], (0, 0, 0, spare)) + F.pad(self.edges[1], (0, 0, spare, 0))
        inside = depthwise(self.centred, gated.reshape(-1, chunk, gated.shape[2])) * gains
        past, held = _joined(held, gated)
        past = F.pad(past, (0, 0, self.reach, 0)) if held is None else past
        mixed = inside.reshape(gated.shape) + depthwise(self.causal, past)
        return self.output(swoosh_r(mixed)), held


class ZipformerLayer(nn.Module):
    """Two rounds of attention, convolution and feed-forward, each followed by a bypass."""

    def __init__(self, arch: ZipformerArch, stack: int) -> None:
        super().__init__()
        keys = "width", "heads", "feed_forward", "kernel"
        width, heads, inner, kernel = (arch.of_stacks(key)[stack] for key in keys)
        streams = isinstance(arch, StreamingZipformerArch)
        self.weights = AttentionWeights(width, heads, arch.query_width, arch.position_width)
        self.nonlinear = NonlinearAttention(width)
        self.attention = nn.ModuleList(Attention(width, heads * arch.value_width) for _ in range(2))
        self.convolution = nn.ModuleList(Convolution(width, kernel, streams) for _ in range(2))
        self.feed_forward = nn.ModuleList(
            FeedForward(width, inner * quarters // 4, arch.dropout) for quarters in (3, 4, 5)
        )
        self.middle, self.norm, self.end = Bypass(width), BiasNorm(width), Bypass(width)
        # Never read. The published checkpoints and parameter counts have it.
        self.spare = nn.Parameter(torch.zeros(width))

    def forward(
        self, given: Tensor, layout: Layout, state: LayerState, keep_b6: Tensor | None
    ) -> tuple[Tensor, LayerState]:
        """`keep_b6` is 0 where an utterance skips attention, either convolution, the second or
        third feed-forward module, or the whole layer."""
        keep = [None] * 6 if keep_b6 is None else keep_b6[:, None].split(1, dim=2)

        def plus(hidden: Tensor, change: Tensor, kind: int) -> Tensor:
            return hidden + change if (kept := keep[kind]) is None else hidden.addcmul(change, kept)

        weights, key = self.weights(given, layout, state.key)
        hidden = given + self.feed_forward[0](given)
        change, nonlinear = self.nonlinear(hidden, weights[:, 0], state.nonlinear)
        hidden, values, pasts = plus(hidden, change, 0), [], []
        for turn in range(2):
            change, value = self.attention[turn](hidden, weights, state[2 + turn])
            hidden = plus(hidden, change, 0)
            change, past = self.convolution[turn](hidden, layout, state[4 + turn])
            hidden = plus(hidden, change, 1 + turn)
            hidden = plus(hidden, self.feed_forward[1 + turn](hidden), 3 + turn)
            hidden = self.norm(hidden) if turn else self.middle(given, hidden)
            values.append(value)
            pasts.append(past)
        return self.end(given, hidden, keep[5]), LayerState(key, nonlinear, *values, *pasts)
