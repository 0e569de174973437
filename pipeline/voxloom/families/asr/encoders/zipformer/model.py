"""The whole Zipformer, offline and streaming."""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoder_table import SUBSAMPLING
from voxloom.families.asr.encoders.base import Draws, Encoder, StreamingEncoder
from voxloom.families.asr.encoders.frontend import Masks, Normalization
from voxloom.families.asr.encoders.zipformer.layer import (
    FIRST_SHARE,
    LEAST_SHARE,
    MOST_LOG_SCALE,
    BiasNorm,
    Bypass,
    Downsample,
    LayerState,
    Layout,
    ZipformerLayer,
    distance_codes,
    quiet_linear,
    swoosh_l,
    swoosh_r,
)
from voxloom.families.asr.settings import (
    LOOK_AHEAD,
    LOST_FRAMES,
    StreamingZipformerArch,
    ZipformerArch,
)
from voxloom.nn.layers import within
from voxloom.ops.linear import Linear
from voxloom.ops.noise import uniform

# From filterbanks to 20 ms frames: three convolutions and a ConvNeXt block. m: bins.


SPAN = 9  # input frames under one output frame
REACH = 3  # frames that the ConvNeXt block sees on each side
# With the usual first weights, the three Swooshes shrink the input a thousandfold, and with no
# Balancer to undo that, the model may never start to learn.
GAIN = 2.0


def half_frames(frames_b: Tensor) -> Tensor:
    return (frames_b - SPAN) // 2 + 1


class ZipformerFrontend(Normalization):
    """Its maps are channels-last, so that the pointwise layers are matrix products."""

    def __init__(
        self, mel_bins: int, channels: tuple[int, ...], width: int, dropout: float, center: bool
    ) -> None:
        super().__init__(mel_bins, center)
        first, second, third = channels
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, first, 3, padding=(0, 1)),
            nn.Conv2d(first, second, 3, stride=2),
            nn.Conv2d(second, third, 3, stride=(1, 2)),
        )
        for name, weight in self.convolutions.named_parameters():
            nn.init.normal_(weight, std=GAIN * weight[0].numel() ** -0.5 * ("weight" in name))
        self.bins = ((mel_bins - 1) // 2 - 1) // 2
        self.depthwise = nn.Conv2d(third, third, 2 * REACH + 1, padding=(0, REACH), groups=third)
        self.widen, self.narrow = Linear(third, 3 * third), quiet_linear(3 * third, third, 0.01)
        self.output = nn.Sequential(
            Linear(self.bins * third, width), BiasNorm(width), nn.Dropout(dropout)
        )

    def forward(
        self, normal_btm: Tensor, kept_b: Tensor, held_btmc: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A stream gives the `REACH` frames of maps before these, and gets the next ones back."""
        maps_bctm = normal_btm[..., None].permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            maps_bctm = swoosh_r(convolution(maps_bctm))
        maps = maps_bctm.permute(0, 2, 3, 1) * within(kept_b, maps_bctm.shape[2])[..., None, None]
        if held_btmc is None:
            joined = F.pad(maps, (0, 0, 0, 0, REACH, REACH))
        else:
            maps, joined = maps[:, :-REACH], torch.cat([held_btmc, maps], dim=1)
        mixed = self.depthwise(joined.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden_btmc = maps + self.narrow(swoosh_l(self.widen(mixed)))
        return self.output(hidden_btmc.flatten(2)), joined[:, -2 * REACH : -REACH]


# A stack of Zipformer layers, which runs at its own frame rate.


HIDDEN = -1e4  # finite, so that a frame of padding with no key to see gets no NaN


class Span(NamedTuple):
    """What each frame may see, in 20 ms frames."""

    kept_b: Tensor
    chunk: int = 0  # 0 for the whole utterance
    left: int = 0
    seen_b: Tensor | None = None  # a stream's frames so far


class Skips(NamedTuple):
    """What training hides from each utterance in one stack: 0 where it is hidden."""

    modules_lb6: Tensor
    channels_b1d: Tensor


class Stack(nn.Module):
    """Downsamples, runs its layers, and mixes the result into its input."""

    def __init__(self, arch: ZipformerArch, index: int) -> None:
        super().__init__()
        self.factor, self.width = arch.downsampling[index], arch.of_stacks("width")[index]
        self.position_width = arch.position_width
        self.layers = nn.ModuleList(
            ZipformerLayer(arch, index) for _ in range(arch.of_stacks("layers")[index])
        )
        if self.factor > 1:
            self.downsample, self.bypass = Downsample(self.factor), Bypass(self.width)

    def forward(
        self, given: Tensor, span: Span, states: list[LayerState] | None, skips: Skips | None
    ) -> tuple[Tensor, list[LayerState]]:
        hidden = self.downsample(given, span.kept_b) if self.factor > 1 else given
        layout, after = self._layout(hidden, span), []
        hidden = hidden * skips.channels_b1d if skips else hidden
        for index, layer in enumerate(self.layers):
            state = states[index] if states else LayerState()
            hidden, state = layer(hidden, layout, state, skips and skips.modules_lb6[index])
            hidden = hidden * skips.channels_b1d if skips else hidden
            after.append(state)
        if self.factor > 1:
            sources_t = torch.arange(given.shape[1], device=given.device) // self.factor
            hidden = self.bypass(given, hidden.index_select(1, sources_t))
        return hidden, after

    def _layout(self, hidden_btd: Tensor, span: Span) -> Layout:
        frames, device = hidden_btd.shape[1], hidden_btd.device
        chunk, left = span.chunk // self.factor, span.left // self.factor
        held = 0 if span.seen_b is None else left
        place_k = torch.arange(-held, frames, device=device)
        is_real_bk = place_k * self.factor < span.kept_b[:, None]
        visible = is_real_bk[:, None]
        if span.seen_b is not None:
            visible = visible & (place_k * self.factor + span.seen_b[:, None, None] >= 0)
        elif chunk:
            first_t1 = (place_k - place_k % chunk)[:, None]
            visible = visible & (first_t1 - left <= place_k) & (place_k < first_t1 + chunk)
        distances = torch.arange(1 - held - frames, frames, device=device)
        codes = distance_codes(distances, self.position_width).to(hidden_btd.dtype)
        penalty = (~visible[:, None]).to(hidden_btd.dtype) * HIDDEN
        return Layout(codes, penalty, is_real_bk[:, held:, None], chunk)


# How often attention, each convolution and the last two feed-forward modules are skipped: at first,
# and after `settle_steps`. That falls to 0 after this many times as many.
SKIP_RATES = ((0.2, 0.05, 4),) * 3 + ((0.1, 0.01, 12.5),) * 2
FIRST_LAYER_SKIP, LAST_LAYER_SKIP, CHANNEL_SKIP = 0.5, 0.035, 0.125
BYPASS_SETTLES = 5  # times `settle_steps`, by when a bypass may take its least share


class State(NamedTuple):
    """All that a stream carries from one segment to the next. Its size is fixed."""

    stacks: list[list[LayerState]]
    maps_btmc: Tensor  # of the front end
    seen_b: Tensor  # 20 ms frames so far


class Zipformer(Encoder):
    """Stacks at several frame rates. Each channel of the output is from the last that has it."""

    frontend: ZipformerFrontend
    age: Tensor  # steps trained, in all runs: a fine-tuning starts settled
    lost_frames = LOST_FRAMES

    def __init__(self, arch: ZipformerArch, mel_bins: int) -> None:
        widths, center = arch.of_stacks("width"), getattr(arch, "center", False)
        frontend = ZipformerFrontend(mel_bins, arch.channels, widths[0], arch.dropout, center)
        heads = math.gcd(max(widths) // 2, max(arch.heads))
        super().__init__(frontend, max(widths), heads, max(arch.feed_forward))
        self.arch, self.stacks = arch, [Stack(arch, index) for index in range(len(widths))]
        # Not a ModuleList, as what is compiled and checkpointed must be the layers.
        self.blocks = nn.Sequential(*self.stacks)
        self.downsample = Downsample(2)
        self.register_buffer("age", torch.zeros(()))
        self.register_buffer("_skip_rates", torch.tensor(SKIP_RATES).T, persistent=False)

    def forward(
        self,
        fbank_btm: Tensor,
        frames_b: Tensor,
        masks: Masks | None = None,
        draws: Draws | None = None,
    ) -> tuple[Tensor, Tensor]:
        normal_btm = self.frontend.normalize(fbank_btm, frames_b, masks)
        missing = cast(int, torch.sym_max(0, SPAN - normal_btm.shape[1]))
        normal_btm = F.pad(normal_btm, (0, 0, 0, missing))
        kept_b = half_frames(frames_b).clamp(min=1)
        hidden_btd, _ = self.frontend(normal_btm, kept_b)
        frames, span = hidden_btd.shape[1], self._span(kept_b, draws)
        if span.chunk:
            hidden_btd = F.pad(hidden_btd, (0, 0, 0, -frames % span.chunk))
        skips = self._skips(draws.keys_b) if draws and self.arch.settle_steps else None
        hidden_bsd, _ = self._run(hidden_btd, span, None, skips)
        return hidden_bsd[:, : (frames + 1) // 2] if span.chunk else hidden_bsd, (kept_b + 1) // 2

    def _span(self, kept_b: Tensor, draws: Draws | None) -> Span:
        return Span(kept_b)

    def _run(
        self,
        hidden_btd: Tensor,
        span: Span,
        states: list[list[LayerState]] | None,
        skips: list[Skips] | None,
    ) -> tuple[Tensor, list[list[LayerState]]]:
        output, after = hidden_btd[..., :0], []
        for index, stack in enumerate(self.stacks):
            if (spare := stack.width - hidden_btd.shape[2]) != 0:
                hidden_btd = F.pad(hidden_btd, (0, spare))
            hidden_btd, stack_state = stack(
                hidden_btd, span, states and states[index], skips and skips[index]
            )
            is_narrower = stack.width < output.shape[2]
            rest = output[..., stack.width :]
            output = torch.cat([hidden_btd, rest], dim=2) if is_narrower else hidden_btd
            after.append(stack_state)
        return self.downsample(output, span.kept_b), after

    def _skips(self, keys_b: Tensor) -> list[Skips]:
        done, stacks = self.age / self.arch.settle_steps, len(self.stacks)
        first, settled, end = cast(Tensor, self._skip_rates)
        rates = first.lerp(settled, done.clamp(max=1)) * ((end - done) / (end - 1)).clamp(0, 1)
        sizes = [len(stack.layers) for stack in self.stacks]
        draws_bn6 = uniform(keys_b, sum(sizes) + 1, 6).to(rates)
        keeps_b2 = (draws_bn6[:, -1, :2] > CHANNEL_SKIP).cumprod(1).to(rates)
        found = []
        stack_draws = draws_bn6[:, :-1].split(sizes, 1)
        for index, (stack, draws_bl6) in enumerate(zip(self.stacks, stack_draws, strict=True)):
            turn = ((stacks + 1) * done - index - 1).clamp(0, 1)  # the stacks settle one by one
            whole = FIRST_LAYER_SKIP * (1 - turn) + LAST_LAYER_SKIP * stack.factor**0.5 * turn
            modules_bl6 = (draws_bl6 > torch.cat([rates, whole[None]])).to(rates)
            always = min(stack.width, self.arch.of_stacks("unmasked_width")[index])
            place_d = torch.arange(stack.width, device=keys_b.device)
            keeps_bd = keeps_b2[:, (place_d >= (always + stack.width) // 2).long()]
            channels_bd = keeps_bd.masked_fill(place_d < always, 1)
            found.append(Skips(modules_bl6.transpose(0, 1), channels_bd[:, None]))
        return found

    @torch.no_grad()
    def after_step(self) -> None:
        """Put weights back in their ranges, where icefall flips their gradients at random."""
        self.age += 1
        done = (self.age / max(1, BYPASS_SETTLES * self.arch.settle_steps)).clamp(max=1)
        least = FIRST_SHARE + done * (LEAST_SHARE - FIRST_SHARE)
        most = torch.ones_like(least)
        for part in self.modules():
            if isinstance(part, Bypass) and part.share.requires_grad:
                part.share.clamp_(least, most)
            elif isinstance(part, BiasNorm) and part.log_scale.requires_grad:
                part.log_scale.clamp_(-MOST_LOG_SCALE, MOST_LOG_SCALE)


class StreamingZipformer(Zipformer, StreamingEncoder[State]):
    """A Zipformer whose frames see no audio after their segment but the front end's look-ahead."""

    arch: StreamingZipformerArch

    def __init__(self, arch: StreamingZipformerArch, mel_bins: int) -> None:
        super().__init__(arch, mel_bins)
        self.context, self.hop = 0, SUBSAMPLING * arch.segment
        self.window, self.left = self.hop + LOOK_AHEAD, self._left(arch.segment)

    def _left(self, segment: int) -> int:
        return 2 * segment * max(1, self.arch.left_context // segment)

    def _span(self, kept_b: Tensor, draws: Draws | None) -> Span:
        sizes = self.arch.segments
        segment = sizes[draws.turn % len(sizes)] if draws else self.arch.segment
        return Span(kept_b, 2 * segment, self._left(segment))

    def start(self, size: int) -> State:
        arch, zeros, stacks = self.arch, self.frontend.mean.new_zeros, []
        for index, stack in enumerate(self.stacks):
            heads, left = arch.of_stacks("heads")[index], self.left // stack.factor
            widths = arch.query_width * heads, 3 * stack.width // 4, *[arch.value_width * heads] * 2
            shapes = [(left, width) for width in widths]
            shapes += [(arch.of_stacks("kernel")[index] // 2, stack.width)] * 2
            stacks.append([LayerState(*(zeros(size, *s) for s in shapes)) for _ in stack.layers])
        maps = zeros(size, REACH, self.frontend.bins, arch.channels[2])
        return State(stacks, maps, zeros(size, dtype=torch.long))

    def step(self, fbank_btm: Tensor, frames_b: Tensor, state: State) -> tuple[Tensor, State]:
        kept_b, chunk = half_frames(frames_b), 2 * self.arch.segment
        normal_btm = self.frontend.normalize(fbank_btm, frames_b)
        hidden_btd, maps = self.frontend(normal_btm, kept_b, state.maps_btmc)
        span = Span(kept_b, chunk, self.left, state.seen_b)
        hidden_bsd, stacks = self._run(hidden_btd, span, state.stacks, None)
        return hidden_bsd, State(stacks, maps, state.seen_b + chunk)

    def flatten_state(self, state: State) -> dict[str, Tensor]:
        held: dict[str, Tensor] = {}
        for index, layer in enumerate(layer for stack in state.stacks for layer in stack):
            held |= {f"{key}_{index}": part for key, part in layer._asdict().items()}
        return held | {"maps": state.maps_btmc, "seen": state.seen_b}

    def unflatten_state(self, tensors: dict[str, Tensor]) -> State:
        held = iter(tensors.values())
        stacks = [
            [LayerState(*(next(held) for _ in LayerState._fields)) for _ in stack.layers]
            for stack in self.stacks
        ]
        return State(stacks, *held)


def build(arch: ZipformerArch, mel_bins: int) -> Zipformer:
    streams = isinstance(arch, StreamingZipformerArch)
    return (StreamingZipformer if streams else Zipformer)(arch, mel_bins)  # type: ignore[arg-type]
