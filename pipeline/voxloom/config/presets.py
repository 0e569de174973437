"""What a `size` stands for: settings, and a budget for those that are left at `auto`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from voxloom.config.base import merged
from voxloom.config.train import Train

FINE_TUNING_SHARE = 0.25  # of the steps and the warm-up that training from scratch takes
BLENDS = [0.0, 0.5, 1.0]
LOWEST_RATE_SHARE = 0.3
HOURS_FOR_A_GAIN = 0.15


@dataclass(frozen=True)
class Budget:
    """What `auto` settings come to on ample data, and their bounds on little or very much."""

    batch_seconds: float = 30
    epochs: float = 30
    steps: tuple[int, int] = (1200, 8000)
    warmup_steps: tuple[int, int] = (400, 1000)
    steps_per_epoch: int = 8  # on little data, the batch shrinks so that an epoch has this many
    max_epochs: float = 0  # if set, very little data gets fewer than the least `steps`
    # A corpus whose hours lie between these gets up to `max_epochs`, to train on the second.
    repeated_hours: tuple[float, float] | None = None
    slowed_part: str = ""  # which would learn the texts by heart in those further epochs
    rate: float = 0  # for `lr: auto`, from `full_rate_hours` of audio on
    full_rate_hours: float = 0
    # Parts that stay frozen with less audio than this, unless `lr_scale` names them.
    trained_from_hours: dict[str, float] = field(default_factory=dict)
    # While such a part stays frozen, the rest bears this many times the rate.
    rate_while_frozen: dict[str, float] = field(default_factory=dict)
    hours_for_a_gain: float = 0  # with less, a fine-tuning seldom beats its start

    def rate_for(self, hours: float, frozen: Collection[str] = ()) -> float:
        """It grows with the root of the amount of audio."""
        share = (hours / self.full_rate_hours) ** 0.5 if hours < self.full_rate_hours else 1
        scale = max((self.rate_while_frozen.get(part, 1) for part in frozen), default=1)
        return float(f"{scale * self.rate * max(LOWEST_RATE_SHARE, share):.2g}")


@dataclass(frozen=True)
class Preset:
    """One size of a model family."""

    budget: Budget = Budget()
    settings: dict[str, Any] = field(default_factory=dict)  # the user's keys override these
    rate_scale: float = 1.0  # on the learning rate, unless the user sets one
    new_head_budget: Budget | None = None  # if the tokens are mostly new, or a voice's language is
    new_head_tokens: int = 0  # if set, this many new tokens also count as a new head
    # What a `pretrained` model's own settings give way to. The user's keys override these too.
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preset":
        return _PRESET.validate_python(stored)

    def as_json(self) -> dict[str, Any]:
        return _PRESET.dump_python(self, mode="json")

    def under(self, settings: dict[str, Any]) -> "Preset":
        return replace(self, settings=merged(self.settings, settings))

    def for_tokens(self, symbols: Collection[str], known: Collection[str]) -> "Preset":
        """For a model with the tokens `symbols` that starts from one with the tokens `known`."""
        new = len(set(symbols) - set(known))
        is_new = new > len(symbols) / 2 or 0 < self.new_head_tokens <= new
        return self.for_new_head() if is_new else self

    def for_new_head(self) -> "Preset":
        return replace(self, budget=self.new_head_budget or self.budget)

    def for_fine_tuning(self, rate_scale: float) -> "Preset":
        """A trained model needs a lower rate, and fewer steps."""

        def shorter(bounds: tuple[int, int]) -> tuple[int, int]:
            return round(FINE_TUNING_SHARE * bounds[0]), round(FINE_TUNING_SHARE * bounds[1])

        full = self.budget
        budget = replace(full, steps=shorter(full.steps), warmup_steps=shorter(full.warmup_steps))
        budget = replace(budget, hours_for_a_gain=full.hours_for_a_gain or HOURS_FOR_A_GAIN)
        rate = self.settings.get("train", {}).get("lr", Train().lr)
        scaled = {"train": {"lr": float(f"{rate_scale * rate:.3g}"), "blends": BLENDS}}
        return Preset(budget, merged(self.settings, scaled), rate_scale)


_PRESET = TypeAdapter(Preset)
