"""AdamW, ScaledAdam, and the training state: weights, optimiser state and weight average (EMA)."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from voxloom.config.train import Train
from voxloom.training.cuda_graphs import Graphs, Packed
from voxloom.training.param_groups import parameter_groups
from voxloom.training.task import Inputs

SCALE_RATE = 0.1  # eta in the ScaledAdam paper
# A tensor moves in proportion to its RMS, so one that starts at zero needs a floor to move at all.
RMS_RANGE = (1e-2, 3.0)
PER_WEIGHT_SLOTS = "exp_avg", "exp_avg_sq", "mean", "square"  # state of the weight's own shape
# Where a rank holds slices: from some weights and (n, weights) sums over them, to the whole's.
Sums = Callable[[list[Tensor], Tensor], Tensor]


class EagerOptimizer(torch.optim.Optimizer):
    """A base for optimisers that can be constructed without importing torch's compiler.

    `torch.optim` decorates two methods so that they can be called inside `torch.compile`. The
    decorators import `torch._dynamo`, which nearly doubles the time that a rank takes to start.
    The optimiser step is never compiled here, so these classes use the same methods undecorated.
    """

    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)


class AdamW(EagerOptimizer, torch.optim.AdamW):
    """`torch.optim.AdamW`, whose step does not import torch's compiler either."""

    step = torch.no_grad()(inspect.unwrap(torch.optim.AdamW.step))


class ScaledAdam(EagerOptimizer):
    """Adam whose step is scaled by each tensor's RMS, with a second step on that scale itself.

    See Yao et al. 2023, arXiv 2310.11230, section 3.5. Every parameter must have a gradient at
    every step, because a group is updated as a whole.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.03,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
        sums: Sums | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})
        self._sums = sums or (lambda weights, values: values)
        self._is_scalar: dict[torch.Tensor, torch.Tensor] = {}  # by each group's first parameter

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            self._step_group(group)
        return loss

    def _step_group(self, group: dict[str, Any]) -> None:
        weights, (beta1, beta2), eps = group["params"], group["betas"], group["eps"]
        gradients = [weight.grad for weight in weights]
        states = [self.state[weight] for weight in weights]
        # The per-tensor scalars are stored as vectors in the state of the group's first parameter,
        # so that a step launches few kernels.
        shared = states[0]
        if not shared:
            sizes = weights[0].new_tensor([[weight.numel() for weight in weights]])
            for weight, state in zip(weights, states, strict=True):
                state |= {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
            shared |= {
                "step": weights[0].new_zeros((), dtype=torch.float32),
                "scale_mean": weights[0].new_zeros(len(weights)),
                "scale_square": weights[0].new_zeros(len(weights)),
                "sizes": self._sums(weights, sizes)[0],
            }
        step = shared["step"].add_(1).to(weights[0].dtype)
        size = group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step)

        squared = torch.stack(torch._foreach_norm(weights)).square()
        products = torch._foreach_mul(gradients, weights)
        scale_gradient = torch.stack([product.sum() for product in products])
        del products  # as large as the model
        squared, scale_gradient = self._sums(weights, torch.stack([squared, scale_gradient]))
        rms = (squared / shared["sizes"]).sqrt()
        shared["scale_mean"].lerp_(scale_gradient, 1 - beta1)
        shared["scale_square"].lerp_(scale_gradient.square(), 1 - beta2)
        growth = -SCALE_RATE * size * shared["scale_mean"] / (shared["scale_square"].sqrt() + eps)
        growth = torch.where(rms > RMS_RANGE[1], growth.clamp(max=0), growth)
        # A scalar, such as a log scale, has no direction to scale, so it gets plain Adam.
        if weights[0] not in self._is_scalar:
            self._is_scalar[weights[0]] = rms.new_tensor([w.ndim == 0 for w in weights]).bool()
        rms = rms.masked_fill(self._is_scalar[weights[0]], SCALE_RATE)
        growth = growth.masked_fill(self._is_scalar[weights[0]], 0)

        means, squares = ([state[slot] for state in states] for slot in ("mean", "square"))
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        divisors = torch._foreach_sqrt(squares)
        torch._foreach_add_(divisors, eps)
        torch._foreach_div_(divisors, (size * rms.clamp(*RMS_RANGE)).unbind())
        torch._foreach_mul_(weights, (1 + growth).unbind())
        torch._foreach_addcdiv_(weights, means, divisors, -1)


def make_optimizer(
    groups: list[dict[str, Any]], settings: Train, sums: Sums | None
) -> torch.optim.Optimizer:
    shared = float(settings.lr), settings.betas, settings.eps
    if settings.optimizer == "scaled_adam":
        return ScaledAdam(groups, *shared, sums)
    return AdamW(groups, *shared, settings.weight_decay, fused=True)


def _step_by_graph(optimizer: torch.optim.Optimizer, graphs: Graphs) -> None:
    groups = optimizer.param_groups

    def step(given: Inputs) -> None:
        for group, rate in zip(groups, given.rates, strict=True):
            group |= {"lr": rate, "capturable": torch.cuda.is_current_stream_capturing()}
        try:
            optimizer.step()
        finally:
            for group in groups:
                group["capturable"] = False

    rates = np.array([group["lr"] for group in groups], np.float32)
    graphs.run(id(optimizer), step, Packed(Inputs(rates=rates)))


class TrainState:
    """The tensors that a checkpoint holds: weights, optimiser state and the weight average (EMA).

    Frozen parameters have neither optimiser state nor an average. A fine-tuning leaves out their
    values too, as the model that it starts from has them.
    """

    def __init__(
        self,
        modules: dict[str, nn.Module],
        settings: Train,
        is_fine_tuned: bool = False,
        sums: Sums | None = None,
    ) -> None:
        self._modules = modules
        self._left_out = {
            f"weights/{name}/{key}"
            for name, module in modules.items()
            for key, weight in module.named_parameters(remove_duplicate=False)
            if is_fine_tuned and settings.may_freeze and not weight.requires_grad
        }
        self.optimizers = {
            name: make_optimizer(groups, settings, sums)
            for name, module in modules.items()
            if (groups := parameter_groups(name, module, settings))
        }
        self._ema_age = settings.ema_age
        self._ema: dict[Tensor, Tensor] = {
            weight: weight.detach().clone()
            for weight in modules["model"].parameters()
            if weight.requires_grad and self._ema_age
        }

    def update(
        self, trained: list[str], rate: float, step: int, graphs: Graphs | None = None
    ) -> None:
        """Step the optimisers of the `trained` modules at this learning rate, then the average."""
        for name in trained:
            for group in self.optimizers[name].param_groups:
                group["lr"] = rate * group["lr_scale"]
            if graphs:
                _step_by_graph(self.optimizers[name], graphs)
            else:
                self.optimizers[name].step()
        if self._ema:
            # Polynomial-decay averaging (Shamir and Zhang 2013): its window grows with the run,
            # so it does not depend on the total number of steps.
            power = 1 / self._ema_age - 2
            with torch.no_grad():
                means, weights = list(self._ema.values()), list(self._ema)
                torch._foreach_lerp_(means, weights, (power + 1) / (step + power))

    def is_finite(self) -> bool:
        return all(values.isfinite().all() for values in self.tensors().values())

    def tensors(self) -> dict[str, Tensor]:
        # Like `state_dict`, this lists a tied weight under each of its names.
        named = self._modules["model"].named_parameters(remove_duplicate=False)
        tensors = {f"average/{key}": self._ema[w] for key, w in named if w in self._ema}
        for name, module in self._modules.items():
            tensors |= {f"weights/{name}/{key}": v for key, v in module.state_dict().items()}
        for name, optimizer in self.optimizers.items():
            for key, weight in self._modules[name].named_parameters():
                state = optimizer.state.get(weight, {})  # empty until the module's first step
                tensors |= {f"optimizer/{name}/{key}/{slot}": v for slot, v in state.items()}
        return {key: values for key, values in tensors.items() if key not in self._left_out}

    def load(self, tensors: dict[str, Tensor]) -> None:
        for key, weight in self._modules["model"].named_parameters():
            if weight in self._ema:
                self._ema[weight].copy_(tensors[f"average/{key}"])
        for name, module in self._modules.items():
            prefix = f"weights/{name}/"
            frozen = {k: v for k, v in module.state_dict().items() if prefix + k in self._left_out}
            module.load_state_dict(frozen | under(prefix, tensors))
        for name, optimizer in self.optimizers.items():
            weights = dict(self._modules[name].named_parameters())
            optimizer.state.clear()
            for path, values in under(f"optimizer/{name}/", tensors).items():
                key, _, slot = path.rpartition("/")
                weight = weights[key]
                dtype = torch.float32 if slot == "step" else weight.dtype
                optimizer.state[weight][slot] = values.to(weight.device, dtype)


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose keys start with `prefix`, with that prefix removed."""
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}
