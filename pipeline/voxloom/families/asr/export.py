"""Writing a recogniser as ONNX files, in sherpa-onnx's layout where it can load them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxloom.families.asr.encoders.base import Encoder, StreamingEncoder
from voxloom.families.asr.encoders.zipformer.model import StreamingZipformer
from voxloom.families.asr.settings import StreamingZipformerArch
from voxloom.families.onnx_export import save_graph
from voxloom.util.files import atomic

# The size of the example inputs. The exporter would take a dimension of 1 for a constant.
BATCH = 3
FRAMES = 2000
SHERPA_PREFIX = "sherpa-"  # of a second graph, where sherpa-onnx cannot load the first
CHANNELS, CTC_BINS = 128, 19  # the front end's state, as sherpa-onnx allocates it
# The permutation from our layout of each state to sherpa-onnx's. Nonlinear attention has none,
# and gains a first axis.
_ORDERS = {"key": (1, 0, 2), "value": (1, 0, 2), "convolution": (0, 2, 1), "maps": (0, 3, 1, 2)}


@dataclass
class Graph:
    """One ONNX file: a function of the model, example inputs, and the names of its outputs."""

    name: str
    function: Callable[..., Any]
    inputs: dict[str, Tensor]
    outputs: list[str]
    metadata: dict[str, object] = field(default_factory=dict)
    any_length: bool = False  # whether the first input has any number of frames; batches always do
    batch_axes: dict[str, int] = field(default_factory=dict)  # of inputs, where it is not 0


def offline_graph(
    name: str, encoder: Encoder, finish: Callable[[Tensor], Tensor], output: str
) -> Graph:
    """The encoder on a padded batch, followed by `finish` on each frame."""

    def encode(fbank_btm: Tensor, frames_b: Tensor) -> tuple[Tensor, Tensor]:
        hidden_bsd, kept_b = encoder(fbank_btm, frames_b)
        return finish(hidden_bsd), kept_b

    return Graph(name, encode, _audio(encoder, FRAMES), [output, f"{output}_lens"], any_length=True)


def streaming_graph(
    name: str, encoder: StreamingEncoder[Any], finish: Callable[[Tensor], Tensor], output: str
) -> Graph:
    """As `offline_graph`, but one window a call, with the state passed in and out."""
    initial = encoder.flatten_state(encoder.start(BATCH))

    def step(fbank_btm: Tensor, frames_b: Tensor, *states: Tensor) -> list[Tensor]:
        state = encoder.unflatten_state(dict(zip(initial, states, strict=True)))
        hidden_bsd, state = encoder.step(fbank_btm, frames_b, state)
        return [finish(hidden_bsd), *encoder.flatten_state(state).values()]

    return Graph(
        name,
        step,
        _audio(encoder, encoder.window) | initial,
        [output, *(f"next_{part}" for part in initial)],
        {"window": encoder.window, "context": encoder.context, "hop": encoder.hop},
    )


def _audio(encoder: Encoder, frames: int) -> dict[str, Tensor]:
    mel_bins = len(encoder.frontend.mean)
    return {"x": torch.zeros(BATCH, frames, mel_bins), "x_lens": torch.full((BATCH,), frames)}


def write_graphs(
    model: nn.Module, graphs: list[Graph], sample_rate: int, model_dir: Path, output: Path
) -> list[Path]:
    """Write each graph and the model's `tokens.txt` to `output`, and return their paths."""
    written = []
    for graph in graphs:
        written.append(path := output / f"{graph.name}.onnx")
        dynamic = {name: [graph.batch_axes.get(name, 0)] for name in graph.inputs}
        dynamic[next(iter(dynamic))] += [1] * graph.any_length
        metadata = graph.metadata | {"sample_rate": sample_rate}
        save_graph(model, graph.function, graph.inputs, dynamic, graph.outputs, metadata, path)
    with atomic(output / "tokens.txt") as partial:
        shutil.copyfile(model_dir / "tokens.txt", partial)
    return [*written, output / "tokens.txt"]


def fits_zipformer_loader(encoder_arch: Any, mel_bins: int, is_ctc: bool) -> bool:
    """Whether a streaming encoder's state has the very shapes that sherpa-onnx allocates."""
    if not isinstance(encoder_arch, StreamingZipformerArch):
        return False
    return encoder_arch.channels[2] <= CHANNELS and (not is_ctc or _bins(mel_bins) == CTC_BINS)


def _bins(mel_bins: int) -> int:
    return ((mel_bins - 1) // 2 - 1) // 2


def encoder_graphs(
    encoder: Encoder, finish: Callable[[Tensor], Tensor], streams: bool, is_ctc: bool
) -> list[Graph]:
    """The encoder, followed by `finish` on each frame."""
    name, output = ("model", "log_probs") if is_ctc else ("encoder", "encoder_out")
    if not streams:
        graph = offline_graph(name, encoder, finish, output)
        # To sherpa-onnx these name only an interface, which all of our encoders have.
        graph.metadata["model_type"] = "zipformer2_ctc" if is_ctc else "conformer"
        return [graph]
    mel_bins = len(encoder.frontend.mean)
    if isinstance(encoder, StreamingZipformer) and fits_zipformer_loader(
        encoder.arch, mel_bins, is_ctc
    ):
        return [_zipformer_graph(name, encoder, finish, output)]
    assert isinstance(encoder, StreamingEncoder)
    bins = CTC_BINS if is_ctc else _bins(mel_bins)
    packed = _packed_graph(SHERPA_PREFIX + name, encoder, finish, output, bins)
    return [streaming_graph(name, encoder, finish, output), packed]


def _packed_graph(
    name: str,
    encoder: StreamingEncoder[Any],
    finish: Callable[[Tensor], Tensor],
    output: str,
    bins: int,
) -> Graph:
    """Any streaming encoder, for sherpa-onnx's Zipformer loader.

    That loader only hands the state from call to call, in shapes that follow from the metadata. So
    the graph declares one layer, whose keys are wide enough for all of the encoder's state.
    """
    mel_bins, context = len(encoder.frontend.mean), encoder.context
    start = encoder.flatten_state(encoder.start(BATCH))
    start["frames before"] = torch.zeros(BATCH, context, mel_bins)
    sizes = [state[0].numel() for state in start.values()]

    def step(fbank_btm: Tensor, keys_1bn: Tensor, *unused: Tensor) -> list[Tensor]:
        parts, size = (
            zip(start.items(), keys_1bn[0].split(sizes, 1), strict=True),
            fbank_btm.shape[0],
        )
        flat = {k: part.reshape(size, *like.shape[1:]).to(like.dtype) for (k, like), part in parts}
        window_btm = torch.cat([flat.pop("frames before"), fbank_btm], 1)
        frames_b = torch.full_like(unused[-1], encoder.window - context)
        hidden_bsd, state = encoder.step(window_btm, frames_b, encoder.unflatten_state(flat))
        after = *encoder.flatten_state(state).values(), window_btm[:, encoder.hop :][:, :context]
        keys_bn = torch.cat(
            [part.reshape(size, n).float() for part, n in zip(after, sizes, strict=True)], 1
        )
        return [finish(hidden_bsd), keys_bn[None], *(state + 1 for state in unused)]

    shapes = {"key": (1, BATCH, sum(sizes)), "nonlinear": (1, BATCH, 1, 3)}
    shapes |= {f"value{n}": (1, BATCH, 1) for n in (1, 2)}
    shapes |= {f"convolution{n}": (BATCH, 4, 1) for n in (1, 2)}
    initial = {key: torch.zeros(shape) for key, shape in shapes.items()}
    initial["maps"] = torch.zeros(BATCH, CHANNELS, 3, bins)
    initial["steps"] = torch.zeros(BATCH, dtype=torch.long)
    ones = "num_encoder_layers", "num_heads", "value_head_dims", "left_context_len"
    return Graph(
        name,
        step,
        {"x": torch.zeros(BATCH, encoder.window - context, mel_bins), **initial},
        [output, *(f"next_{part}" for part in initial)],
        {"model_type": "zipformer2", "T": encoder.window - context, "decode_chunk_len": encoder.hop}
        | {"query_head_dims": sum(sizes), "encoder_dims": 4, "cnn_module_kernels": 3}
        | dict.fromkeys(ones, 1),
        batch_axes={key: 1 for key, shape in shapes.items() if shape[0] == 1},
    )


def _order(name: str) -> tuple[int, ...] | None:
    return next((order for kind, order in _ORDERS.items() if kind in name), None)


def _to_sherpa(name: str, state: Tensor) -> Tensor:
    state = F.pad(state, (0, CHANNELS - state.shape[3])) if name == "maps" else state
    if order := _order(name):
        return state.permute(order)
    return state[None] if state.ndim > 1 else state


def _from_sherpa(name: str, state: Tensor, channels: int) -> Tensor:
    if not (order := _order(name)):
        return state[0] if state.ndim > 1 else state
    permuted = state.permute([order.index(axis) for axis in range(len(order))])
    return permuted[..., :channels] if name == "maps" else permuted


def _zipformer_graph(
    name: str, encoder: StreamingZipformer, finish: Callable[[Tensor], Tensor], output: str
) -> Graph:
    arch, start = encoder.arch, encoder.flatten_state(encoder.start(BATCH))
    initial = {key: _to_sherpa(key, tensor).contiguous() for key, tensor in start.items()}

    def step(fbank_btm: Tensor, *states: Tensor) -> list[Tensor]:
        flat = {
            key: _from_sherpa(key, tensor, arch.channels[2])
            for key, tensor in zip(initial, states, strict=True)
        }
        frames_b = torch.full_like(states[-1], encoder.window)
        hidden_bsd, state = encoder.step(fbank_btm, frames_b, encoder.unflatten_state(flat))
        after = (_to_sherpa(key, tensor) for key, tensor in encoder.flatten_state(state).items())
        return [finish(hidden_bsd), *after]

    stacks = len(arch.downsampling)
    lists = {
        "num_encoder_layers": arch.of_stacks("layers"),
        "encoder_dims": arch.of_stacks("width"),
        "num_heads": arch.of_stacks("heads"),
        "cnn_module_kernels": arch.of_stacks("kernel"),
        "query_head_dims": [arch.query_width] * stacks,
        "value_head_dims": [arch.value_width] * stacks,
        "left_context_len": [encoder.left // factor for factor in arch.downsampling],
    }
    return Graph(
        name,
        step,
        {"x": torch.zeros(BATCH, encoder.window, len(encoder.frontend.mean)), **initial},
        [output, *(f"next_{part}" for part in initial)],
        {"model_type": "zipformer2", "T": encoder.window, "decode_chunk_len": encoder.hop}
        | {key: ",".join(map(str, numbers)) for key, numbers in lists.items()},
        batch_axes={
            key: 1 for key in initial if any(w in key for w in ("key", "value", "nonlinear"))
        },
    )
