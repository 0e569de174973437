"""`train.freeze` and `train.lr_scale`: which parts of a model are trained, and at what rate.

A part is a dotted prefix of the names in the model's `state_dict`, such as `encoder.blocks.0`.
In any other module of the task, names start with that module's own name.
"""

from typing import Any

from torch import Tensor, nn

from voxloom.config.train import Lora, Train
from voxloom.training.lora import is_adapter
from voxloom.util.errors import VoxloomError, did_you_mean


def freeze(modules: dict[str, nn.Module], settings: Train) -> list[Tensor]:
    """Check the settings' part names, and turn off the gradients of the frozen parameters.

    Returns the frozen parts' buffers, such as codebooks, which the caller must keep unchanged.
    """
    parts: dict[Tensor, set[str]] = {}
    for name, module in modules.items():
        parts |= _parts(name, module)
    known = set().union(*parts.values())
    for key, names in ("freeze", settings.freeze), ("lr_scale", settings.lr_scale):
        for name in names:
            if name not in known:
                raise VoxloomError(
                    f'`train.{key}` names "{name}", which is not a part of the model. '
                    f"{_suggestion(name, known)}"
                )
    frozen = [tensor for tensor, names in parts.items() if not _scale(names, settings)]
    for tensor in frozen:
        tensor.requires_grad_(False)
    if not any(weight.requires_grad for weight in modules["model"].parameters()):
        raise VoxloomError(
            "Every parameter of the model is frozen, so there is nothing to train. Take a part "
            "out of `train.freeze`, or give it a rate in `train.lr_scale`."
        )
    trained = set().union(*(names for tensor, names in parts.items() if tensor.requires_grad))
    for name, scale in settings.lr_scale.items():
        if scale and name not in trained:
            raise VoxloomError(
                f'`train.lr_scale` names "{name}", which has no trainable parameters. Remove it.'
            )
    return [tensor for tensor in frozen if not isinstance(tensor, nn.Parameter)]


def parameter_groups(name: str, module: nn.Module, settings: Train) -> list[dict[str, Any]]:
    """A module's trainable parameters as `torch.optim` groups, one for each `lr_scale` value."""
    parts = _parts(name, module)
    groups: dict[float, list[nn.Parameter]] = {}
    for key, weight in module.named_parameters():
        if weight.requires_grad:
            adapter_scale = (settings.lora or Lora()).lr_scale if is_adapter(key) else 1
            groups.setdefault(adapter_scale * _scale(parts[weight], settings), []).append(weight)
    return [{"params": weights, "lr_scale": scale} for scale, weights in groups.items()]


def _parts(name: str, module: nn.Module) -> dict[Tensor, set[str]]:
    """Each parameter and saved buffer, with the parts that hold it under any of its names."""
    prefix = "" if name == "model" else name
    saved = module.state_dict(prefix=prefix and f"{prefix}.")
    buffers = module.named_buffers(prefix, remove_duplicate=False)
    parts: dict[Tensor, set[str]] = {}
    for key, tensor in (
        *module.named_parameters(prefix, remove_duplicate=False),
        *((key, buffer) for key, buffer in buffers if key in saved),
    ):
        words = key.split(".")
        parts.setdefault(tensor, set()).update(".".join(words[: n + 1]) for n in range(len(words)))
    return parts


def _scale(parts: set[str], settings: Train) -> float:
    """The longest match's rate scale, or 0 if frozen. Of two as long, the lower scale wins."""
    scales = settings.lr_scale | dict.fromkeys(settings.freeze, 0.0)
    matches = [(-name.count("."), scale) for name, scale in scales.items() if name in parts]
    return min(matches)[1] if matches else 1.0


def _suggestion(name: str, known: set[str]) -> str:
    """Suggest among the children of the longest prefix that exists: a model has many parts."""
    parent = name
    while parent and parent not in known:
        parent = parent.rpartition(".")[0]
    children = {part for part in known if part.rpartition(".")[0] == parent}
    return did_you_mean(name, children or {parent})
