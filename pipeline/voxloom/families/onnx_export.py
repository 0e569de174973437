"""Writing a function of a model as an ONNX file."""

import importlib.util
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from voxloom.families.model_folder import ONNX_MARK
from voxloom.util.errors import VoxloomError
from voxloom.util.files import atomic

FORMAT = 1
MAX_GRAPH_BYTES = 2 * 10**9  # protobuf holds 2 GiB


class _Wrapper(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, inputs: tuple[Tensor, ...]) -> Any:
        return self.function(*inputs)


def save_graph(
    model: nn.Module,
    function: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    free_axes: Mapping[str, Sequence[int]],
    outputs: list[str],
    metadata: Mapping[str, object],
    path: Path,
) -> None:
    """`inputs` are examples, whose `free_axes` may have any size."""
    if not importlib.util.find_spec("onnxscript"):
        raise VoxloomError("Export needs ONNX. Run: pip install onnx onnxscript")
    shapes = [dict.fromkeys(free_axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in inputs]
    for library in "torch.onnx", "onnxscript":  # they warn about optimisations that they skip
        logging.getLogger(library).setLevel(logging.ERROR)
    # With oneDNN, torch 2.11 chooses a convolution by a length that only the running graph knows.
    without_onednn = torch.backends.mkldnn.flags(enabled=False)
    with warnings.catch_warnings(action="ignore"), without_onednn:
        program = torch.onnx.export(
            _Wrapper(model, function).eval(),
            (tuple(inputs.values()),),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple(shapes),),
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    properties = {**metadata, ONNX_MARK: FORMAT}
    program.model.metadata_props.update({name: str(value) for name, value in properties.items()})
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of the exporting machine
    weights = (value.const_value for value in program.model.graph.initializers.values())
    if sum(weight.nbytes for weight in weights if weight is not None) > MAX_GRAPH_BYTES:
        program.save(path, external_data=True)  # the weights go to NAME.onnx.data
        return
    with atomic(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
