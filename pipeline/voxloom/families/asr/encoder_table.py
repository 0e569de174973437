"""The choices of `encoder:`. Nothing here imports torch.

To add an encoder, write its module and its settings class, and give it an entry in `ENCODERS`.
"""

import math
from typing import Any, NamedTuple

from voxloom.config.presets import Budget, Preset
from voxloom.families.asr import settings as zipformer
from voxloom.families.asr.settings import ConformerArch, EmformerArch, EncoderArch, SegmentArch

SUBSAMPLING = 4  # input frames for each output frame, in every encoder
_TRAINING = {
    "tiny": Preset(
        Budget(batch_seconds=30, epochs=30, steps=(1200, 8000), warmup_steps=(400, 1000)),
        {"train": {"lr": 3e-3}},
    ),
    "base": Preset(
        Budget(600, epochs=40, steps=(10_000, 500_000), warmup_steps=(2000, 10_000)),
        {"train": {"lr": 2e-3, "save_every": 2000, "log_every": 50}},
    ),
}


class EncoderVariant(NamedTuple):
    """An encoder as it is built for one value of `streaming`."""

    build: str  # "module:function", from `arch` and the number of mel bins to an `Encoder`
    arch: type[EncoderArch]
    sizes: dict[str, dict[str, Any]]  # the `arch` values of each preset
    training: dict[str, Preset] = _TRAINING
    heads: dict[str, dict[str, Any]] = {}  # `arch` values in place of a head's own, at any size
    lost_frames: int = 0  # as in `Encoder`


class EncoderChoice(NamedTuple):
    """One value of `encoder:`. Its streaming variant builds a `StreamingEncoder`."""

    offline: EncoderVariant
    streaming: EncoderVariant
    streams_by_default: bool = False


_TINY = {"layers": 4, "width": 96, "feed_forward": 256, "kernel": 7, "channels": 32}
_EMFORMER = EncoderVariant(
    "voxloom.families.asr.encoders.emformer:build",
    EmformerArch,
    {
        "tiny": _TINY
        | {"segment": 7, "look_ahead": 2, "left_context": 14, "memory": 2, "kernel": 5},
        "base": {"feed_forward": 2048, "kernel": 15},
    },
)
_EDEN = {"optimizer": "scaled_adam", "schedule": "eden", "eden_steps": 7500, "eden_epochs": 3.5}
# Eden decays with epochs as well as steps, so the learning rate falls sooner on little data.
_TINY_EDEN = _EDEN | {"lr": 0.035, "eden_steps": 1000, "eden_epochs": 30}
_ZIPFORMER_TRAINING = {"tiny": _TRAINING["tiny"].under({"train": _TINY_EDEN})} | {
    size: Preset(
        Budget(600, epochs=40, steps=(10_000, 500_000), warmup_steps=(500, 500)),
        _TRAINING["base"].settings,
    ).under({"train": _EDEN | {"lr": 0.04 if size == "small" else 0.045}})
    for size in zipformer.PUBLISHED
}


def _zipformer(arch: type[EncoderArch], tiny: dict[str, Any]) -> EncoderVariant:
    return EncoderVariant(
        "voxloom.families.asr.encoders.zipformer.model:build",
        arch,
        {"tiny": zipformer.TINY | tiny} | zipformer.PUBLISHED,
        _ZIPFORMER_TRAINING,
        {"ctc": {"decoder_layers": 0}},
        zipformer.LOST_FRAMES,
    )


ENCODERS = {
    "conformer": EncoderChoice(
        offline=EncoderVariant(
            "voxloom.families.asr.encoders.conformer:build",
            ConformerArch,
            {"tiny": _TINY | {"center": True}, "base": {}},
        ),
        streaming=EncoderVariant(
            "voxloom.families.asr.encoders.streaming_conformer:build",
            SegmentArch,
            {"tiny": _TINY | {"left_context": 16}, "base": {"kernel": 15, "left_context": 64}},
        ),
    ),
    "emformer": EncoderChoice(_EMFORMER, _EMFORMER, streams_by_default=True),
    "zipformer": EncoderChoice(
        offline=_zipformer(zipformer.OfflineZipformerArch, {"center": True}),
        streaming=_zipformer(
            zipformer.StreamingZipformerArch,
            {"segment": 6, "other_segments": [12], "left_context": 24},
        ),
    ),
}


def encoder_frames(frames: int, lost: int) -> int:
    """How many frames an encoder gives for an utterance of this many input frames."""
    return max(1, math.ceil((frames - lost) / SUBSAMPLING))
