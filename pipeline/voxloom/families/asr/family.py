"""The recogniser families: a head (`model`), an `encoder` and a `streaming` flag."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from voxloom.config.base import SettingError, Settings, as_choice
from voxloom.config.presets import Preset
from voxloom.families.asr import settings
from voxloom.families.asr.encoder_table import ENCODERS, encoder_frames
from voxloom.families.asr.settings import ZipformerArch
from voxloom.families.base import Family, ctc_frames_needed
from voxloom.families.decode_settings import FusedDecode, LanguageModel
from voxloom.util.errors import did_you_mean

DEFAULT_ENCODER = "conformer"
# Labels are part of keys and run identities, so these two keep their released form.
_RELEASED_LABELS = {
    "conformer_transducer": "transducer",
    "streaming_emformer_transducer": "streaming_transducer",
}


def _encoder_sections() -> dict[str, type[Settings]]:
    """A section for each encoder's settings class, titled with the variants that take its keys."""
    variants: dict[str, type[Settings]] = {}
    for name, choice in ENCODERS.items():
        if choice.offline.arch is choice.streaming.arch:
            variants[f"`{name}`"] = choice.offline.arch
        else:
            variants[f"offline `{name}`"] = choice.offline.arch
            variants[f"streaming `{name}`"] = choice.streaming.arch
    kinds: list[type[Settings]] = [settings.BlockArch, ZipformerArch, *variants.values()]
    sections = {}
    for kind in kinds:
        users = [title for title, variant in variants.items() if issubclass(variant, kind)]
        sections[f"More `arch` of encoders: {', '.join(users)}"] = kind
    return sections


class AsrFamily(Family):
    """A recogniser with any encoder, streaming or not. A subclass supplies the head."""

    head: ClassVar[str]  # its name in `model:`
    head_arch: ClassVar[type[settings.ArchPart]]
    head_sizes: ClassVar[dict[str, dict[str, Any]]]  # the `arch` values of some presets
    streaming_decode: ClassVar[type[Settings]]  # replaces `decode` when the model streams
    stands_for: ClassVar[tuple[str, bool] | None] = None  # the encoder and flag that a name fixes
    importers = {"": "voxloom.families.asr.icefall:import_checkpoint"}
    documented = {
        "`arch` of every recogniser": settings.EncoderArch,
        "`arch.spec_augment`": settings.SpecAugment,
        **_encoder_sections(),
        "More `arch` of `ctc`": settings.CtcArch,
        "More `arch` of `transducer`": settings.TransducerArch,
        "`decode` of `ctc`, `transducer` and `wav2vec2`": FusedDecode,
        "`decode.lm`": LanguageModel,
        "More `decode` of a streaming model": settings.StreamingDecode,
        "More `decode` of `ctc`": settings.CtcDecode,
        "More `decode` of `transducer`": settings.TransducerDecode,
    }

    def __init__(
        self, name: str, encoder: str | None = None, streaming: bool | None = None
    ) -> None:
        self.encoder, self.streaming = self._resolve(name, encoder, streaming)
        label = f"{'streaming_' if self.streaming else ''}{self.encoder}_{self.head}"
        # A user's subclass is another family, so its runs must not pass for these.
        is_built_in = type(self).__module__ == __name__
        super().__init__(_RELEASED_LABELS.get(label, label) if is_built_in else f"{name}_{label}")
        choice = ENCODERS[self.encoder]
        self.encoder_variant = variant = choice.streaming if self.streaming else choice.offline
        self.arch = settings.joined_arch(variant.arch, self.head_arch)
        if self.streaming:
            self.decode = self.streaming_decode
        self.presets = {}
        for size, arch in variant.sizes.items():
            head = self.head_sizes.get(size, {}) | variant.heads.get(self.head, {})
            self.presets[size] = variant.training[size].under({"arch": arch | head})

    @classmethod
    def variants(cls, name: str) -> list[Family]:
        choices = [cls.stands_for] if cls.stands_for else itertools.product(ENCODERS, (False, True))
        return [cls(name, encoder, streaming) for encoder, streaming in choices]

    def _resolve(self, name: str, encoder: str | None, streaming: bool | None) -> tuple[str, bool]:
        """The encoder and the streaming flag, with their defaults filled in."""
        if encoder is not None and (encoder := as_choice(encoder, ENCODERS)) not in ENCODERS:
            hint = did_you_mean(encoder, ENCODERS)
            raise SettingError("encoder", f'is "{encoder}", which is no encoder. {hint}')
        if not self.stands_for:
            encoder = encoder or DEFAULT_ENCODER
            return encoder, ENCODERS[encoder].streams_by_default if streaming is None else streaming
        keys = "encoder", "streaming"
        for key, chosen, fixed in zip(keys, (encoder, streaming), self.stands_for, strict=True):
            if chosen not in (None, fixed):
                raise SettingError(
                    key,
                    f"is {str(chosen).lower()}, but `model: {name}` always has "
                    f"`{key}: {str(fixed).lower()}`. Write `model: {self.head}` to choose "
                    f"`encoder` and `streaming` yourself, or remove `{key}`.",
                )
        return self.stands_for

    def weight_shapes(self, arch: settings.ArchPart) -> dict[str, Any]:
        return arch.weight_shapes()

    def check(self, features: Any, arch: Any) -> None:
        if arch.consistency and not arch.ctc_weight:
            raise ValueError(
                "has `arch.consistency`, which compares CTC outputs. Set `arch.ctc_weight` too."
            )

    def preset(self, size: str, is_fine_tuned: bool = False) -> Preset:
        return super().preset(size, is_fine_tuned).under({"tokens": {"sizing": 2}})

    def decoding_arch(self, arch: Any, decode: Any) -> Settings:
        if not self.streaming or not decode.segment:
            return arch
        if decode.segment not in arch.segments:
            raise SettingError(
                "decode.segment",
                f"is {decode.segment}, and the model is trained for "
                f"{', '.join(map(str, arch.segments))}. Choose among those.",
            )
        return arch.model_copy(update={"segment": decode.segment})

    def _frames(self, frames: int) -> int:
        return encoder_frames(frames, self.encoder_variant.lost_frames)


class Ctc(AsrFamily):
    """An encoder with a CTC head, and an attention decoder that trains with it and can rescore."""

    backend = "voxloom.families.asr.ctc_backend:CtcBackend"
    export_formats = ("onnx",)
    head, head_arch = "ctc", settings.CtcArch
    head_sizes = {"tiny": {"decoder_layers": 1, "ctc_weight": 0.7}}
    decode, streaming_decode = settings.CtcDecode, settings.StreamingCtcDecode

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return ctc_frames_needed(tokens) <= self._frames(frames)


class Transducer(AsrFamily):
    """An encoder with a stateless prediction network, trained with the pruned loss."""

    backend = "voxloom.families.asr.transducer_backend:TransducerBackend"
    export_formats = ("onnx",)
    head, head_arch = "transducer", settings.TransducerArch
    head_sizes = {"tiny": {"joiner_width": 96, "ctc_weight": 1.0, "one_token": True}}
    decode, streaming_decode = settings.TransducerDecode, settings.StreamingTransducerDecode

    def can_emit(self, frames: int, tokens: Sequence[int]) -> bool:
        return len(tokens) <= self._frames(frames)  # its searches emit at most one a frame


class ConformerCtc(Ctc):
    """`model: conformer_ctc`, a name for `ctc` with the offline Conformer."""

    stands_for = "conformer", False


class StreamingTransducer(Transducer):
    """`model: streaming_transducer`, a name for `transducer` with the streaming Emformer."""

    stands_for = "emformer", True
