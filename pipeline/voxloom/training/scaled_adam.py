"""ScaledAdam (Yao et al. 2023, arXiv 2310.11230, section 3.5)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

SCALE_RATE = 0.1  # the paper's eta
# A tensor moves in proportion to its RMS, so one that starts at zero needs a floor to move at all.
RMS_RANGE = (1e-2, 3.0)


class ScaledAdam(torch.optim.Optimizer):
    """Adam whose step is scaled by each tensor's RMS, with a second step on that scale itself."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, betas: tuple[float, float], eps: float
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            self._step_group(group["params"], group["lr"], group["betas"], group["eps"])

    def _step_group(
        self, weights: list[Tensor], lr: float, betas: tuple[float, float], eps: float
    ) -> None:
        beta1, beta2 = betas
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        assert len(gradients) == len(weights), "the loop gives every weight a gradient"
        # The scalars of all tensors live in vectors, kept with the first, so a step is few kernels.
        shared = self.state[weights[0]]
        if not shared:
            for weight in weights:
                self.state[weight]["mean"] = torch.zeros_like(weight)
                self.state[weight]["square"] = torch.zeros_like(weight)
            shared["step"] = torch.zeros(())
            shared["scale_mean"] = weights[0].new_zeros(len(weights))
            shared["scale_square"] = weights[0].new_zeros(len(weights))
            shared["sizes"] = weights[0].new_tensor([weight.numel() for weight in weights])
        step = int(shared["step"].add_(1))
        rate = lr * (1 - beta2**step) ** 0.5 / (1 - beta1**step)

        rms = torch.stack(torch._foreach_norm(weights)) / shared["sizes"].sqrt()
        along = torch.stack([product.sum() for product in torch._foreach_mul(gradients, weights)])
        shared["scale_mean"].lerp_(along, 1 - beta1)
        shared["scale_square"].lerp_(along.square(), 1 - beta2)
        growth = -SCALE_RATE * rate * shared["scale_mean"] / (shared["scale_square"].sqrt() + eps)
        growth = torch.where(rms > RMS_RANGE[1], growth.clamp(max=0), growth)

        means = [self.state[weight]["mean"] for weight in weights]
        squares = [self.state[weight]["square"] for weight in weights]
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        divisors = torch._foreach_sqrt(squares)
        torch._foreach_add_(divisors, eps)
        torch._foreach_div_(divisors, rms.clamp(*RMS_RANGE).unbind())
        torch._foreach_mul_(weights, (1 + growth).unbind())
        torch._foreach_addcdiv_(weights, means, divisors, -rate)
