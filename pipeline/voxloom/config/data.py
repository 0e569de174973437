"""Settings for what is prepared from a corpus: augmented copies, features and filters."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from voxloom.config.base import PositiveRange, Range, Settings, UserPath


class Noise(Settings):
    """Background noise that is added to a copy."""

    path: UserPath
    """A folder of noise recordings, searched to any depth."""
    snr: Range = (5.0, 20.0)
    """The signal-to-noise ratio in dB: a number, or a range to draw from."""


class Reverb(Settings):
    """The room that a copy is played in."""

    path: UserPath | None = None
    """A folder of impulse responses. Without it, rooms are simulated."""
    rt60: PositiveRange = (0.2, 0.8)
    """A simulated room's reverberation time in seconds: a number or a range."""


class Copy(Settings):
    """One copy of train. Effects apply in this order: speed, reverb, noise, volume."""

    speed: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    """A factor on tempo and pitch together."""
    reverb: Reverb | None = None
    """A folder, `simulated`, or the keys below."""
    noise: Noise | None = None
    """A folder, or the keys below."""
    volume: PositiveRange = (1.0, 1.0)
    """A factor on the amplitude: a number or a range."""

    @field_validator("noise", "reverb", mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if value == "simulated" or value is True:
            return {}
        return {"path": value} if isinstance(value, str) else value

    @property
    def is_random(self) -> bool:
        return self != Copy(speed=self.speed)

    @property
    def folders(self) -> list[Path]:
        return [effect.path for effect in (self.reverb, self.noise) if effect and effect.path]

    @property
    def label(self) -> str:
        parts = {
            f"speed{self.speed:g}": self.speed != 1,
            "reverb": self.reverb,
            "noise": self.noise,
            "volume": self.volume != (1, 1),
        }
        return "_".join(name for name, used in parts.items() if used) or "original"


class FeatureSettings(Settings):
    """What is stored of each utterance. A subclass is one type of feature."""

    dtype: ClassVar[str]  # of the stored values
    extractor: ClassVar[str]  # "module:Class" of the `Extractor` that computes them

    @property
    def label(self) -> str:
        """Starts the name of their folder."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[float, int]:
        """Frames in a second, and values in a frame."""
        raise NotImplementedError

    @property
    def as_samples(self) -> "FeatureSettings | None":
        """The audio from which training can compute these, with as many frames."""
        return self if self.extractor == Waveform.extractor else None


class Features(FeatureSettings):
    """Log-mel filterbanks, as Kaldi computes them."""

    dtype = "float16"
    extractor = "voxloom.data.features:Filterbanks"

    sample_rate: Annotated[int, Field(ge=8000, le=48000, multiple_of=200)] = 16000
    """Audio of any rate is converted to this one."""
    mel_bins: Annotated[int, Field(ge=8, le=128)] = 80
    """Log-mel bins in each 25 ms frame. Frames are 10 ms apart."""

    @property
    def label(self) -> str:
        return f"fbank{self.mel_bins}"

    @property
    def shape(self) -> tuple[float, int]:
        return 100, self.mel_bins

    @property
    def as_samples(self) -> "Waveform":
        return Waveform(sample_rate=self.sample_rate, hop=self.sample_rate // 100)


class Conditioning(FeatureSettings):
    """How audio is trimmed and levelled before it is stored or coded."""

    dtype = "int16"

    trim_silence: bool = False
    """Cut the quiet off both ends of each utterance."""
    silence_db: PositiveFloat = 35.0
    """Quiet is this far below the utterance's loudest 20 ms."""
    loudness: Annotated[float, Field(ge=-60, le=-5)] | None = None
    """Bring each utterance to this many LUFS, such as -23."""


class Waveform(Conditioning):
    """The samples themselves, in frames."""

    extractor = "voxloom.data.features:Waveforms"

    sample_rate: Annotated[int, Field(ge=8000, le=48000)] = 22050
    """Audio of any rate is converted to this one."""
    hop: Annotated[int, Field(ge=32, le=4096)] = 256
    """Samples in a frame."""

    @property
    def label(self) -> str:
        return "audio"

    @property
    def shape(self) -> tuple[float, int]:
        return self.sample_rate / self.hop, self.hop


class Codes(Conditioning):
    """What shapes stored codec tokens. No config holds this."""

    codec: str
    codebooks: int

    @property
    def label(self) -> str:
        return "codes"


class Filter(Settings):
    """Limits on the utterances that are trained on."""

    min_duration: NonNegativeFloat = 0.1
    """Shorter training utterances are removed (seconds)."""
    max_duration: PositiveFloat = 40.0
    """Longer ones too."""
    min_chars_per_second: NonNegativeFloat = 0.0
    """Slower speech is removed: its transcript is likely cut short. Spaces do not count."""
    max_chars_per_second: PositiveFloat = 40.0
    """Faster speech too: its audio is likely cut short."""

    @model_validator(mode="after")
    def _min_below_max(self) -> Self:
        for name in ("duration", "chars_per_second"):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if low > high:
                raise ValueError(f"has min_{name} {low:g} above max_{name} {high:g}.")
        return self
