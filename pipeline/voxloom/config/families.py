"""Each model family's settings, presets, data needs and training jobs."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from voxloom.config.base import Settings
from voxloom.config.recognizers import (
    ConformerCtcArch,
    ConformerCtcDecode,
    StreamingTransducerArch,
    TransducerArch,
    TransducerDecode,
)


@dataclass(frozen=True)
class Budget:
    """What `auto` settings come to on ample data, and their bounds on little or very much."""

    batch_seconds: float
    epochs: float
    steps: tuple[int, int]
    warmup_steps: tuple[int, int]


@dataclass(frozen=True)
class Preset:
    budget: Budget
    settings: dict[str, Any]  # an experiment's keys, which the user's override one by one


@dataclass(frozen=True)
class Family:
    """Its recipe is the module of the same name in `voxloom.recipes`."""

    arch: type[Settings]
    decode: type[Settings]
    presets: dict[str, Preset]
    # Whether the model can emit these tokens in this many feature frames.
    can_emit: Callable[[int, Sequence[int]], bool]
    # Trainings that run as separate jobs, side by side, and are then joined into one model.
    stages: tuple[str, ...] = ("",)


def encoder_frames(frames: int) -> int:
    return -(-frames // 4)


def _ctc_can_emit(frames: int, tokens: Sequence[int]) -> bool:
    repeats = sum(a == b for a, b in itertools.pairwise(tokens))  # each needs a blank between
    return len(tokens) + repeats <= encoder_frames(frames)


def _transducer_can_emit(frames: int, tokens: Sequence[int]) -> bool:
    return len(tokens) <= encoder_frames(frames)  # its searches emit one token a frame


TINY_RECOGNIZER = Budget(batch_seconds=30, epochs=30, steps=(1200, 8000), warmup_steps=(400, 1000))
BASE_RECOGNIZER = Budget(
    batch_seconds=600, epochs=40, steps=(10_000, 500_000), warmup_steps=(2000, 10_000)
)
TINY_ENCODER = {"layers": 4, "width": 96, "feed_forward": 256, "kernel": 7, "channels": 32}
TINY_TRAIN = {"lr": 3e-3}
BASE_TRAIN = {"lr": 2e-3, "save_every": 2000, "log_every": 50}

TINY_TRANSDUCER = {**TINY_ENCODER, "joiner_width": 96, "ctc_weight": 1.0, "one_token": True}
TINY_STREAMING = {"segment": 7, "look_ahead": 2, "left_context": 14, "memory": 2, "kernel": 5}

FAMILIES = {
    "conformer_ctc": Family(
        arch=ConformerCtcArch,
        decode=ConformerCtcDecode,
        can_emit=_ctc_can_emit,
        presets={
            "tiny": Preset(
                TINY_RECOGNIZER,
                {
                    "arch": {
                        **TINY_ENCODER,
                        "center": True,
                        "decoder_layers": 1,
                        "ctc_weight": 0.7,
                    },
                    "train": TINY_TRAIN,
                },
            ),
            "base": Preset(BASE_RECOGNIZER, {"train": BASE_TRAIN}),
        },
    ),
    "transducer": Family(
        arch=TransducerArch,
        decode=TransducerDecode,
        can_emit=_transducer_can_emit,
        presets={
            "tiny": Preset(
                TINY_RECOGNIZER, {"arch": {**TINY_TRANSDUCER, "center": True}, "train": TINY_TRAIN}
            ),
            "base": Preset(BASE_RECOGNIZER, {"train": BASE_TRAIN}),
        },
    ),
    "streaming_transducer": Family(
        arch=StreamingTransducerArch,
        decode=TransducerDecode,
        can_emit=_transducer_can_emit,
        presets={
            "tiny": Preset(
                TINY_RECOGNIZER, {"arch": TINY_TRANSDUCER | TINY_STREAMING, "train": TINY_TRAIN}
            ),
            "base": Preset(
                BASE_RECOGNIZER, {"arch": {"feed_forward": 2048, "kernel": 15}, "train": BASE_TRAIN}
            ),
        },
    ),
}
