"""Everything that a step changes: weights, each module's optimiser, and the running average."""

import torch
from torch import Tensor, nn

from voxloom.config.train import Train
from voxloom.training.scaled_adam import ScaledAdam


class Learner:
    def __init__(self, modules: dict[str, nn.Module], settings: Train) -> None:
        self._modules = modules
        self._optimizers = {name: _optimizer(module, settings) for name, module in modules.items()}
        self._age = settings.running_average
        self._kept: dict[str, Tensor] = dict(modules["model"].named_parameters())
        self._average = {n: w.detach().clone() for n, w in self._kept.items() if self._age}

    def update(self, trained: list[str], rate: float, step: int) -> None:
        for name in trained:
            for group in self._optimizers[name].param_groups:
                group["lr"] = rate
            self._optimizers[name].step()
        if self._average:
            # Polynomial-decay averaging (Shamir and Zhang 2013): its window grows with the run,
            # so it needs no knowledge of the last step.
            power = 1 / self._age - 2
            with torch.no_grad():
                means, weights = list(self._average.values()), list(self._kept.values())
                torch._foreach_lerp_(means, weights, (power + 1) / (step + power))

    def is_finite(self) -> bool:
        return all(values.isfinite().all() for values in self.tensors().values())

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"average/{name}": values for name, values in self._average.items()}
        for name, module in self._modules.items():
            tensors |= {f"weights/{name}/{key}": v for key, v in module.state_dict().items()}
            for key, weight in module.named_parameters():
                state = self._optimizers[name].state.get(weight, {})
                tensors |= {f"optimizer/{name}/{key}/{slot}": v for slot, v in state.items()}
        return tensors

    def load(self, tensors: dict[str, Tensor]) -> None:
        for name, values in self._average.items():
            values.copy_(tensors[f"average/{name}"])
        for name, module in self._modules.items():
            module.load_state_dict(under(f"weights/{name}/", tensors))
            optimizer, saved = self._optimizers[name], under(f"optimizer/{name}/", tensors)
            keys = [key for key, weight in module.named_parameters() if weight.requires_grad]
            state = {at: slots for at, key in enumerate(keys) if (slots := under(f"{key}/", saved))}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def _optimizer(module: nn.Module, settings: Train) -> torch.optim.Optimizer:
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    if settings.optimizer == "scaled_adam":
        return ScaledAdam(weights, settings.lr, settings.betas, settings.eps)
    return torch.optim.AdamW(
        weights, settings.lr, settings.betas, settings.eps, settings.weight_decay, fused=True
    )
