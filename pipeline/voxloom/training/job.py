"""One training job: its settings, its data, and the values of its `auto` settings."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from voxloom.config.paths import RunPaths
from voxloom.config.presets import Preset
from voxloom.config.train import Train
from voxloom.data.index import Index, Rows
from voxloom.data.sampler import Mixture, Sampler, deal, epoch_seconds, packing_count
from voxloom.util.errors import VoxloomError

WARMUP_SHARE = 0.1
AUTO_VALIDATIONS, MAX_VALIDATION_INTERVAL = 4, 1000
TRAINED_FOR_EACH_VALIDATED = 30  # seconds of audio, so that validation takes a tenth of the time
_SAMPLING = Lock()  # steps load on several threads, and only one should sort a new epoch


@dataclass
class TrainingJob:
    """What the loop needs to know of an experiment, or of one of its stages."""

    name: str
    stage: str
    settings: Train
    preset: Preset
    seed: int
    paths: RunPaths
    train: Index
    valid: Index
    pinned: dict[str, Any] = field(default_factory=dict)  # `auto`, as it was when the run began
    is_fine_tuned: bool = False
    shares: dict[str, float] = field(default_factory=dict)  # of each corpus, if they are mixed
    gains_from_repeats: bool = True  # whether the budget's `repeated_hours` apply

    def __post_init__(self) -> None:
        if self.shares and (emptied := sorted(self.shares.keys() - self.train.corpora)):
            raise VoxloomError(
                f'Experiment "{self.name}": the filters leave nothing of corpus "{emptied[0]}" to '
                "train on. Loosen them, or give it the share 0."
            )
        resolved: dict[str, Any] = {"lr": self.peak_rate}
        if self.settings.save_every == "auto":
            resolved["save_every"] = self._validation_interval()
        if scales := dict.fromkeys(self._left_frozen, 0.0) | self._slowed:
            resolved["lr_scale"] = scales | self.settings.lr_scale
        self.settings = self.settings.model_copy(update=resolved)

    @property
    def auto(self) -> dict[str, Any]:
        steps = {"warmup_steps": self.warmup_steps, "steps": self._default_steps}
        trained = {"lr": self.peak_rate, "frozen": self._frozen_by_default}
        trained |= {"slowed": self._slowed} if self._slowed else {}
        return {"batch_seconds": self.batch_seconds, **steps, **trained}

    @cached_property
    def hours(self) -> float:
        """Of the utterances that it trains on, with their copies."""
        return float(self.train.utterances.seconds.sum(dtype=np.float64)) / 3600

    @cached_property
    def peak_rate(self) -> float:
        if self.settings.lr != "auto":
            return self.settings.lr
        rate = self.pinned.get("lr") or self.preset.budget.rate_for(self.hours, self._left_frozen)
        return rate or self.preset.settings.get("train", {}).get("lr", Train().lr)

    @cached_property
    def _frozen_by_default(self) -> list[str]:
        needed = self.preset.budget.trained_from_hours
        return self.pinned.get("frozen", [part for part in needed if self.hours < needed[part]])

    @property
    def _left_frozen(self) -> list[str]:
        named = {*self.settings.freeze, *self.settings.lr_scale}
        return [part for part in self._frozen_by_default if part not in named]

    @cached_property
    def _slowed(self) -> dict[str, float]:
        """The scale of the budget's `slowed_part`. It falls with the square of the epochs."""
        if "steps" in self.pinned:
            return self.pinned.get("slowed", {})
        if not self._least_hours:
            return {}
        budget = self.preset.budget
        epochs = min(self._default_steps / self.sampler.steps_per_epoch, budget.max_epochs)
        scale = round((budget.epochs / epochs) ** 2, 2)
        return {budget.slowed_part: scale} if scale < 1 else {}

    @cached_property
    def _least_hours(self) -> float:
        """To train on. More epochs need a slowed part, so a user's own rates get neither."""
        shortest, least = self.preset.budget.repeated_hours or (0, 0)
        has_rates = self.settings.lr != "auto" or self.settings.lr_scale or self.settings.freeze
        is_repeated = self.gains_from_repeats and shortest <= self.hours < least
        return least if is_repeated and not has_rates else 0

    def _validation_interval(self) -> int:
        valid = min(self.settings.valid_seconds, float(self.valid.seconds.sum(dtype=np.float64)))
        affordable = self._default_steps * self.batch_seconds / TRAINED_FOR_EACH_VALIDATED
        validations = int(np.clip(affordable / max(1, valid), 1, AUTO_VALIDATIONS))
        return min(math.ceil(self._default_steps / validations), MAX_VALIDATION_INTERVAL)

    @cached_property
    def total_seconds(self) -> float:
        """The audio in an epoch."""
        total = float(self.train.seconds.sum(dtype=np.float64))
        if self.shares:
            total = epoch_seconds(self.train.seconds, self.train.corpora, self.shares)
        return total / packing_count(self.train.packings)

    @cached_property
    def batch_seconds(self) -> float:
        if self.settings.batch_seconds != "auto":
            return min(self.settings.batch_seconds, self.total_seconds)
        if "batch_seconds" in self.pinned:
            return min(self.pinned["batch_seconds"], self.total_seconds)
        # At least four utterances, however long: with fewer, the gradient is mostly noise.
        four_utterances, budget = 4 * self._mean_seconds, self.preset.budget
        budgeted = min(budget.batch_seconds, self.total_seconds / budget.steps_per_epoch)
        return min(self.total_seconds, max(four_utterances, budgeted))

    @cached_property
    def _mean_seconds(self) -> float:
        """The mean duration of a sampled utterance."""
        seconds = self.train.seconds
        if not self.shares:
            return float(seconds.sum(dtype=np.float64)) / len(seconds)
        means = {name: float(seconds[rows].mean()) for name, rows in self.train.corpora.items()}
        return 1 / sum(share / means[name] for name, share in self.shares.items())

    @cached_property
    def sampler(self) -> Sampler | Mixture:
        if self.shares:
            data = self.train.seconds, self.train.corpora
            return Mixture(*data, self.shares, self.batch_seconds, self.seed, self.train.packings)
        return Sampler(self.train.seconds, self.batch_seconds, self.seed, self.train.packings)

    @property
    def mean_batch_seconds(self) -> float:
        """The actual batch size, since an epoch is divided into whole steps."""
        return self.total_seconds / self.sampler.steps_per_epoch

    @property
    def mean_batch_utterances(self) -> float:
        return self.mean_batch_seconds / self._mean_seconds

    @cached_property
    def steps(self) -> int:
        if self.settings.epochs:
            return math.ceil(self.settings.epochs * self.sampler.steps_per_epoch)
        return self.settings.steps or self._default_steps

    @cached_property
    def warmup_steps(self) -> int:
        """Independent of `steps`, so that an extended run equals one that was always that long."""
        if self.settings.warmup_steps != "auto":
            return self.settings.warmup_steps
        if "warmup_steps" in self.pinned:
            return self.pinned["warmup_steps"]
        return int(np.clip(WARMUP_SHARE * self._default_steps, *self.preset.budget.warmup_steps))

    @property
    def _default_steps(self) -> int:
        if pinned := self.pinned.get("steps"):
            return pinned
        budget = self.preset.budget
        per_epoch, (least, most) = self.sampler.steps_per_epoch, budget.steps
        least = max(least, int(3600 * self._least_hours / self.mean_batch_seconds))
        if budget.max_epochs:
            least = min(least, max(int(budget.max_epochs * per_epoch), 2 * budget.warmup_steps[0]))
        return int(np.clip(budget.epochs * per_epoch, least, most))

    @property
    def shortened(self) -> str | None:
        """A note, if the preset's limit on steps leaves fewer epochs than its usual number."""
        epochs, usual = self.steps / self.sampler.steps_per_epoch, self.preset.budget.epochs
        if self.settings.epochs or self.settings.steps or epochs > 0.97 * usual:
            return None
        return (
            f"By default a run ends at {self.steps:,} steps, which here are {epochs:.2g} epochs, "
            f"not the usual {usual:g}. For all of them, set `train: {{epochs: {usual:g}}}`."
        )

    def share(self, step: int, rank: int, ranks: int) -> Rows:
        with _SAMPLING:
            rows = self.sampler.rows(step)
        return deal(rows, self.train.seconds, ranks)[rank]

    def learning_rate(self, step: int) -> float:
        settings, peak, warmup = self.settings, self.peak_rate, self.warmup_steps
        epoch = (step - 1) / self.sampler.steps_per_epoch
        warm = min(1, step / warmup) if warmup else 1
        if settings.schedule == "inverse_sqrt":
            return peak * warm * min(1, math.sqrt(max(1, warmup) / step))
        if settings.schedule == "exponential":
            return peak * warm * settings.decay ** int(epoch)
        # Eden (arXiv 2310.11230, equation 8), whose warm-up starts from a half.
        ages = step / settings.eden_steps, epoch / settings.eden_epochs
        return peak * (1 + warm) / 2 * math.prod((1 + age**2) ** -0.25 for age in ages)
