"""What an optimiser is here, and AdamW.

None is a `torch.optim.Optimizer`: making one imports torch's compiler, which would double the time
that a rank takes to start.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from voxloom.config.train import Train


class Optimizer(ABC):
    def __init__(self, weights: list[Tensor], settings: Train) -> None:
        self.weights, self.settings = weights, settings
        self.states: list[dict[str, Tensor]] = []  # one for each weight, from the first step on

    @abstractmethod
    def step(self, rate: float) -> None: ...

    @property
    def gradients(self) -> list[Tensor]:
        found = [weight.grad for weight in self.weights if weight.grad is not None]
        assert len(found) == len(self.weights), "the loop gives every weight a gradient"
        return found

    def slots(self, name: str) -> list[Tensor]:
        return [state[name] for state in self.states]


class AdamW(Optimizer):
    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.states = self.states or [
            {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self.weights
        ]
        settings, moments = self.settings, (self.slots("exp_avg"), self.slots("exp_avg_sq"))
        adamw(
            *(self.weights, self.gradients, *moments, [], self.slots("step")),
            fused=True,
            amsgrad=False,
            beta1=settings.betas[0],
            beta2=settings.betas[1],
            lr=rate,
            weight_decay=settings.weight_decay,
            eps=settings.eps,
            maximize=False,
        )
