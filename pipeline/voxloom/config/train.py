"""Settings of the training loop."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from voxloom.config.base import Auto, AutoFloat, AutoInt, Fraction, Settings, Share, as_list

# What a run may do to fit in memory, in the order in which it tries them.
CHECKPOINTING, SHARDING = "gradient checkpointing", "sharding"
LORA, FREEZING = "LoRA", "frozen lower layers"
CPUS_PER_DEVICE = 8
USUAL_RATE = {"adamw": 2e-3, "scaled_adam": 0.03}
# A run continues across a change of these; any other key starts a new one.
FREE_TO_CHANGE = frozenset(
    {
        *("steps", "epochs", "devices", "node", "precision", "compile", "micro_batch_seconds"),
        "cuda_graphs",
        *("save_every", "save_minutes", "keep", "average", "log_every", "valid_seconds"),
        *("watchdog", "watchdog_step", "max_skipped", "stall_minutes"),
        *("patience", "early_stop", "best_margin", "drop_margin", "on_new_data"),
        *("gradient_checkpointing", "fit_memory", "blends", "shard"),
    }
)
# Sorted, so that listing the same parts in another order does not restart training.
Parts = Annotated[
    tuple[str, ...],
    BeforeValidator(as_list),
    AfterValidator(lambda names: tuple(sorted(set(names)))),
]
Shares = Annotated[
    tuple[Share, ...],
    BeforeValidator(lambda shares: shares if isinstance(shares, list | tuple) else [shares]),
    Field(min_length=1, max_length=11),
    AfterValidator(lambda shares: tuple(sorted(set(shares)))),
]


class Lora(Settings):
    """Low-rank adapters (arXiv 2106.09685), which are merged into the saved model."""

    rank: Annotated[int, Field(ge=1, le=1024)] = 16
    """The rank of each weight's change."""
    alpha: AutoFloat = "auto"
    """The change is scaled by `alpha / rank`. `auto` is twice the rank."""
    lr_scale: PositiveFloat = 10.0
    """A factor on the learning rate, as adapters need a higher one than whole weights."""

    @property
    def scale(self) -> float:
        return 2.0 if self.alpha == "auto" else self.alpha / self.rank


def _as_section(value: Any) -> Any:
    """`true` is the section with its defaults, and `false` is none."""
    return {"true": {}, "false": None}.get(str(value).strip().lower(), value)


def _as_switch(value: Any) -> Any:
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower(), value)


class Train(Settings):
    """The `train:` section: run length, hardware, optimiser, checkpoints and the watchdog."""

    steps: PositiveInt | None = None
    """Optimiser steps. Raising it continues a finished run."""
    epochs: PositiveFloat | None = None
    """Passes over the augmented train split, in place of `steps`. With neither, the length follows
    the amount of data."""
    batch_seconds: AutoFloat = "auto"
    """Audio in one step, summed over all devices and nodes. `auto` is the preset's, or less."""
    micro_batch_seconds: AutoFloat = "auto"
    """The most padded audio that one device takes at a time. `auto` finds what fits."""
    devices: Annotated[int, Field(ge=1, le=4096)] = 1
    """Processes: one for each GPU, or CPU processes where there is no GPU."""
    shard: Annotated[Literal["auto", "node"] | bool, BeforeValidator(_as_switch)] = "auto"
    """Divide the weights, gradients and optimiser state among all devices, or with `node` among
    each node's. `auto` does so if the model does not fit one device. It changes only the time."""
    node: str | None = None
    """The cluster's node type for this training, in place of the site's choice."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"] = "auto"
    """`auto` is bf16 where the GPU has it, else fp16 with loss scaling. On a CPU it is fp32, unless
    150M parameters are trained and a trial shows bf16 to be quicker."""
    compile: bool = False
    """Compile the model's repeated blocks with `torch.compile`."""
    cuda_graphs: bool | Auto = "auto"
    """On a GPU that is half empty, record each shape's kernels once and launch them as one. `auto`
    follows `compile`."""

    optimizer: Literal["adamw", "scaled_adam"] = "adamw"
    """The optimiser. Each module, such as a generator and its discriminator, gets its own."""
    lr: AutoFloat = 1e-3
    """The peak learning rate; Eden's base rate. `auto` is the preset's, which for a published model
    follows the amount of data."""
    freeze: Parts = ()
    """Parts that are not trained. A part is a dotted prefix of parameter names, such as `encoder`
    or `encoder.blocks.0`, or another module of the task, such as `critic`."""
    lr_scale: dict[str, NonNegativeFloat] = {}
    """A factor on the learning rate for each named part, as in `{encoder: 0.1}`. The longest match
    here or in `freeze` wins, and 0 freezes the part."""
    lora: Annotated[Lora | None, BeforeValidator(_as_section)] = None
    """When fine-tuning: train adapters on the blocks' linear layers in place of the weights.
    `true`, or the keys below."""
    gradient_checkpointing: bool = False
    """Compute each block's activations again in the backward pass. That changes only the memory and
    the time."""
    fit_memory: bool = False
    """When one utterance does not fit in memory, turn on gradient checkpointing; if that and
    `shard` are not enough for a fine-tuning, `lora`; and then freeze the lower layers."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    """Decay of the first and second moments."""
    eps: PositiveFloat = 1e-8
    """Added to the root of the second moment."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's decoupled weight decay. ScaledAdam has none."""
    clip: NonNegativeFloat = 5.0
    """The largest gradient norm of each module. 0 turns clipping off."""
    schedule: Literal["inverse_sqrt", "eden", "exponential"] = "inverse_sqrt"
    """How the rate falls. No schedule depends on `steps`."""
    warmup_steps: NonNegativeInt | Literal["auto"] = "auto"
    """Steps over which the rate rises. `auto` follows the amount of data."""
    eden_steps: PositiveFloat = 5000.0
    """The step around which Eden starts to fall."""
    eden_epochs: PositiveFloat = 4.0
    """The epoch around which Eden starts to fall."""
    decay: Annotated[float, Field(gt=0, le=1)] = 0.999875
    """The exponential schedule's factor for each epoch."""
    ema_age: Fraction = 0.15
    """Weight averaging (EMA): the mean age of the average, as a share of the steps so far. It may
    be up to 0.5, and 0 turns it off."""
    init_from: str | None = None
    """A model to take the first weights from: an experiment, a folder or a hub name. Unlike with
    `pretrained`, the experiment must describe the same model."""
    blends: Shares | Auto = (1.0,)
    """When fine-tuning: the models that compete on valid to be saved, each as its share of the
    tuned weights. 0 is the starting model, and 1 the tuned one. A single share is not compared.
    `auto` is those two and a blend of 0.5, or of up to 0.75 with under an hour of audio."""
    packing: Share = 0.0
    """For a model with a fixed window: the share of the utterances that are packed to fill it."""
    restore_punctuation: bool = False
    """Where a corpus lacks capitals or punctuation, train on those that the start writes."""
    on_new_data: Literal["restart", "continue"] = "restart"
    """When the training data changes: set the run aside and start again, or go on from its newest
    checkpoint with the tokens that it has."""

    save_every: AutoInt = 500
    """Validate and save at each multiple of this many steps. `auto` is a quarter of the default
    length, up to 1,000; a short run is validated less often."""
    save_minutes: PositiveFloat = 20.0
    """Also save when this long has passed since the last checkpoint."""
    keep: Annotated[int, Field(ge=2)] = 3
    """Keep this many of the latest checkpoints, as well as the best and those to be averaged."""
    average: PositiveInt = 2
    """The model is the mean of this many validated checkpoints, from the run's last third. After
    an early stop, or when validation has turned clearly worse, they start at the best one."""
    best_margin: NonNegativeFloat | None = None
    """They also start at the best one when the last validation is worse than it by more than this
    share."""
    log_every: PositiveInt = 10
    """Steps in each train row of `metrics.jsonl`."""
    valid_seconds: PositiveFloat = 1800.0
    """Validation reads at most this much of the valid split, and `blends` of each corpus's."""
    patience: PositiveInt = 10
    """After this many validations with no new best, the log says that it has stopped improving."""
    early_stop: bool = False
    """End training after `patience` validations with no new best, and make the model from the best
    checkpoints. Turning it off again continues the run."""

    drop_margin: NonNegativeFloat | None = None
    """In a sweep: end this training once it has been worse on valid than another setting by more
    than this share, such as 0.3, twice in a row. Removing the key continues the run."""
    watchdog: Literal["warn", "stop", "off"] = "warn"
    """What to do when the model is not learning."""
    watchdog_step: AutoInt = "auto"
    """The step of the watchdog's first check. `auto` is the end of warm-up."""
    max_skipped: PositiveInt = 10
    """This many non-finite steps in a row stop the job."""
    stall_minutes: PositiveFloat = 10.0
    """The job ends when no process has made progress for this long."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("has both `steps` and `epochs`. Keep one.")
        if self.ema_age > 0.5:
            raise ValueError("has an `ema_age` above 0.5, which is the mean of all steps.")
        for part in self.freeze:
            if part in self.lr_scale:
                raise ValueError(f'has "{part}" in both `freeze` and `lr_scale`. Keep one.')
        return self

    @property
    def may_freeze(self) -> bool:
        """Whether some weights may go untrained."""
        return bool(self.freeze or self.lora or self.fit_memory) or 0 in self.lr_scale.values()

    @property
    def wants_graphs(self) -> bool:
        return self.compile if self.cuda_graphs == "auto" else self.cuda_graphs

    def blends_for(self, hours: float = 1) -> tuple[float, ...]:
        """A shorter tuning moves the weights less, so a larger share of it goes about as far."""
        if self.blends != "auto":
            return self.blends
        return 0.0, round(10 / min(1, max(hours, 2 / 3))) / 20, 1.0

    def is_validated(self, step: int) -> bool:
        """Whether `save_every` falls on this step. `TrainingJob` has resolved its `auto`."""
        return step % int(self.save_every) == 0

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that must stay the same for a run to resume from its checkpoints."""
        return self.model_dump(mode="json", exclude=set(FREE_TO_CHANGE), exclude_defaults=True)
