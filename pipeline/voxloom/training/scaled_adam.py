"""ScaledAdam (Yao et al. 2023, arXiv 2310.11230, section 3.5)."""

import torch

from voxloom.training.adamw import Optimizer

SCALE_RATE = 0.1  # the paper's eta
# A tensor moves in proportion to its RMS, so one that starts at zero needs a floor to move at all.
RMS_RANGE = (1e-2, 3.0)


class ScaledAdam(Optimizer):
    """Adam whose step is scaled by each tensor's RMS, with a second step on that scale itself."""

    @torch.no_grad()
    def step(self, rate: float) -> None:
        weights, gradients = self.weights, self.gradients
        (beta1, beta2), eps = self.settings.betas, self.settings.eps
        if not self.states:
            self.states = [
                {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
                for weight in weights
            ]
            # The scalars of all tensors live in vectors, with the first: a step is few kernels.
            self.states[0] |= {
                "step": weights[0].new_zeros((), dtype=torch.float32),
                "scale_mean": weights[0].new_zeros(len(weights)),
                "scale_square": weights[0].new_zeros(len(weights)),
                "sizes": weights[0].new_tensor([weight.numel() for weight in weights]),
            }
        shared = self.states[0]
        step = shared["step"].add_(1).to(weights[0].dtype)
        size = rate * (1 - beta2**step) ** 0.5 / (1 - beta1**step)

        rms = torch.stack(torch._foreach_norm(weights)) / shared["sizes"].sqrt()
        along = torch.stack([product.sum() for product in torch._foreach_mul(gradients, weights)])
        shared["scale_mean"].lerp_(along, 1 - beta1)
        shared["scale_square"].lerp_(along.square(), 1 - beta2)
        growth = -SCALE_RATE * size * shared["scale_mean"] / (shared["scale_square"].sqrt() + eps)
        growth = torch.where(rms > RMS_RANGE[1], growth.clamp(max=0), growth)

        means, squares = self.slots("mean"), self.slots("square")
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        divisors = torch._foreach_sqrt(squares)
        torch._foreach_add_(divisors, eps)
        torch._foreach_div_(divisors, (size * rms.clamp(*RMS_RANGE)).unbind())
        torch._foreach_mul_(weights, (1 + growth).unbind())
        torch._foreach_addcdiv_(weights, means, divisors, -1)
