"""Settings of a corpus: how it is read, segmented, audited and split."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from voxloom.config.base import (
    Auto,
    AutoFloat,
    Name,
    PathOrUrl,
    Settings,
    Share,
    UserPath,
    as_choice,
    as_list,
)
from voxloom.config.columns import (
    Columns,
    SplitColumn,
    as_columns,
    check_columns,
    find_split_column,
)
from voxloom.config.downloads import KNOWN, Download
from voxloom.config.layouts import AUDIO_SUFFIXES as AUDIO_SUFFIXES
from voxloom.config.layouts import SOUND_SUFFIXES as SOUND_SUFFIXES
from voxloom.config.layouts import Sources, sources_in
from voxloom.config.paths import shard_names
from voxloom.util.errors import did_you_mean
from voxloom.util.remote import is_url

Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]

STANDARD_SPLITS = ("train", "valid", "test")
MAX_SPEAKERS = 30  # in one recording
# It is no dependency, because its own need a compiler, and only its weights are used.
SPEAKER_WEIGHTS_CURE = (
    "Telling speakers apart needs Resemblyzer's weights. Run: "
    "pip install --no-deps resemblyzer==0.1.4"
)


def _as_seconds(value: Any) -> float:
    """From seconds, or from a time such as 01:00:00."""
    match = re.fullmatch(r"(-?)(\d{1,9}(?::\d\d){0,2}(?:\.\d+)?)", str(value).strip())
    if not match:
        raise ValueError(f'has "{value}". Write `auto`, seconds, or a time such as "01:00:00".')
    parts = reversed(match[2].split(":"))
    return sum(float(match[1] + part) * 60.0**power for power, part in enumerate(parts))


def _as_offsets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_seconds(offset) for name, offset in value.items()}
    return value if value == "auto" else _as_seconds(value)


def _as_speakers(value: Any) -> Any:
    word = str(value).strip().lower()
    if word.isdecimal() and 1 <= int(word) <= MAX_SPEAKERS:
        return int(word)
    if word not in ("auto", "true", "yes", "false", "no"):
        raise ValueError(
            f'is "{value}". Write `auto`, `false` or a number from 1 to {MAX_SPEAKERS}.'
        )
    return word not in ("false", "no") and "auto"


class Segment(Settings):
    """How `format: recordings` is cut into utterances."""

    model: str | None = None
    """A recogniser: an experiment, a folder or a hub name. A CTC model aligns transcripts and
    corrects the times of subtitles. Any model labels recordings that have no text."""
    label_model: str | None = None
    """Another recogniser for the recordings that have no text."""
    speakers: Annotated[
        Auto | Literal[False] | Annotated[int, Field(ge=1, le=MAX_SPEAKERS)],
        BeforeValidator(_as_speakers),
    ] = False
    """Find who speaks when, so that no utterance has two speakers: `auto`, or how many each
    recording has. Speakers that its text names are kept."""
    speaker_model: str | None = None
    """A speaker model of transformers, as a folder or a hub name, in place of Resemblyzer's."""
    min_seconds: Annotated[float, Field(ge=0.1, le=60)] = 1.0
    """The shortest utterance."""
    max_seconds: Annotated[float, Field(ge=2, le=600)] = 15.0
    """The longest. With no model, a single cue that is longer stays whole."""
    language: str | None = None
    """A code such as `de`. It says how numbers are read, chooses among files such as
    `talk.de.srt`, and is each utterance's language."""
    tiers: Names = ()
    """The tiers of a TextGrid that hold what was said, as in `[Ann, "tx@*"]`. By default, their
    names and times decide, and the run stops where they cannot."""
    styles: Names = ()
    """The same for the styles of an ASS or SSA file."""
    offset: Annotated[Auto | float | dict[str, float], BeforeValidator(_as_offsets)] = "auto"
    """What the cues' clock reads when a recording starts, as seconds or as `"10:00:00"`. Give one
    for all recordings, or name some, as in `{talk: 3600}`. `auto` finds whole hours, a video's
    timecode and WebVTT's `X-TIMESTAMP-MAP`."""

    @property
    def runs_a_model(self) -> bool:
        return bool(self.model or self.label_model or self.speakers)

    def offset_of(self, recording: str) -> float | None:
        """None where the offset is to be detected."""
        offset = self.offset.get(recording) if isinstance(self.offset, dict) else self.offset
        return None if isinstance(offset, str) else offset

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.max_seconds < self.min_seconds + 1:
            raise ValueError("needs a `max_seconds` that is at least 1 above its `min_seconds`.")
        if self.speaker_model and not self.speakers:
            raise ValueError("has a `speaker_model` and no `speakers`. Add `speakers: auto`.")
        return self


class Audit(Settings):
    """How wrong transcripts are found."""

    model: str
    """A recogniser: an experiment, a folder or a hub name."""
    max_cer: AutoFloat = "auto"
    """An utterance with a higher character error rate is a suspect, and no other but a duplicate.
    `auto` follows from the corpus, and also finds texts and audio that are cut off."""
    language: str | None = None
    """For utterances that name none, as a code such as `de`."""


class Label(Settings):
    """How the rows of train that have no text get one."""

    model: str
    """A recogniser: an experiment, a folder or a hub name."""
    min_confidence: Share = 0.7
    """A label is left out if the geometric mean of its tokens' probabilities is lower."""
    language: str | None = None
    """For utterances that name none, as a code such as `de`."""


class QualityLimits(Settings):
    """How an utterance must sound to be trained on. With no limit, all are only measured."""

    min_mos: Annotated[float, Field(ge=1, le=5)] = 1.0
    """The lowest predicted mean opinion score, from 1 to 5. Clean speech has over 3.3."""
    min_bandwidth: Annotated[float, Field(ge=0, le=24_000)] = 0.0
    """In Hz. 4500 leaves out telephone speech."""
    max_clipping: Share = 1.0
    """The largest share of samples that are clipped, such as 0.001."""


class HeldOut(Settings):
    """How a missing `valid` or `test` split is drawn from train."""

    share: Annotated[float, Field(ge=0, le=0.4)] | Auto = "auto"
    """For each of them. `auto` is 5%, or in a small corpus 1,000 words, up to 20% for `valid` and
    10% for `test`. With 0, the corpus has only its own splits."""
    by: Literal["auto", "speaker", "recording", "stretch", "utterance"] = "auto"
    """What is held out whole. `auto` is the first of these that the corpus has enough of."""


class Corpus(Settings):
    """Where a corpus lies, how it is read, and how it is split."""

    format: Literal[
        "table", "folder", "kaldi", "lhotse", "nemo", "filelist", "an4", "aishell", "commonvoice",
        "librispeech", "libritts", "ljspeech", "recipe", "parquet", "wenet", "recordings",
    ]  # fmt: skip
    """How the corpus is laid out."""
    path: PathOrUrl | None = None
    """The corpus's folder, or one list that holds all of it. It may be a URL, such as `s3://…`."""
    splits: dict[Name, Annotated[tuple[PathOrUrl, ...], BeforeValidator(as_list)]] = {}
    """Each split's lists or folders, in place of `path`. Every split but `train` is scored."""
    columns: Annotated[Columns, BeforeValidator(as_columns)] = ()
    """The columns in order, as `[audio, text, speaker]`, or by name, as `{text: words}`."""
    encoding: str = "utf-8-sig"
    """The text encoding of its lists, such as `gb18030`, `cp1252` or `utf-16`."""
    holdout: HeldOut = HeldOut()
    """The share of train that is held out for a missing `valid` split, and for a missing `test`;
    or the keys below."""
    segment: Segment = Segment()
    """For `format: recordings`: how they are cut."""
    audit: Audit | None = None
    """Have a recogniser find wrong transcripts, and keep them out of train."""
    label: Label | None = None
    """Have a recogniser write the text that rows lack. Those rows are trained on, never scored."""
    quality: QualityLimits | Literal["sample", False] = "sample"
    """Limits on the sound of train's utterances, or `true` only to measure all. By default, up to
    500 of each split are measured, for the report. With `false`, none are."""
    corrections: UserPath | None = None
    """The file of your corrections. The default is `corrections/NAME.tsv`, once that exists."""
    max_rejected: Share = 0.05
    """The run stops when a larger share of the rows of any split is rejected."""
    shards: Annotated[int, Field(ge=1, le=10_000)] = 2
    """How many jobs prepare the train split. It does not change what is trained."""
    download: bool | tuple[str, ...] | dict[str, str] = False
    """Fetch a well-known corpus into `path`: `true`, a list of its parts, or `{URL: sha256:…}`."""
    allow_commands: bool = False
    """Run the shell commands that Kaldi's and Lhotse's files name in place of audio."""
    recipe: str | None = None
    """For `format: recipe`: the name of one of Lhotse's, such as `tedlium`."""
    options: dict[str, Any] = {}
    """That recipe's keyword arguments."""
    parts: dict[Name, Annotated[tuple[str, ...], BeforeValidator(as_list)]] = {}
    """That recipe's parts for each split. The default trains on those named `train`."""

    @field_validator("holdout", "segment", "audit", "label", mode="before")
    @classmethod
    def _short_form(cls, value: Any, info: ValidationInfo) -> Any:
        key = "share" if info.field_name == "holdout" else "model"
        return {key: value} if isinstance(value, str | int | float) else value

    @field_validator("quality", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if isinstance(value, dict):  # by itself, or a mistake in it would be one of every choice
            return QualityLimits.model_validate(value)
        word = str(value).strip().lower()
        return {"true": QualityLimits(), "yes": QualityLimits(), "false": False, "no": False}.get(
            word, value
        )

    @model_validator(mode="before")
    @classmethod
    def _recordings_are_labelled_as_they_are_cut(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not given.get("label"):
            return given
        if as_choice(given.get("format"), ["recordings"]) != "recordings":
            return given
        label, segment = (
            {"model": value} if isinstance(value := given.get(key) or {}, str) else value
            for key in ("label", "segment")
        )
        if not (isinstance(label, dict) and isinstance(segment, dict) and "model" in label):
            return given
        if "label_model" in segment or set(label) - {"model", "language"}:
            raise ValueError(
                "has `label`, which for recordings takes only `model` and `language`, and stands "
                "for `segment.label_model`. Remove the rest."
            )
        named = {"label_model" if key == "model" else key: value for key, value in label.items()}
        return given | {"label": None, "segment": named | segment}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            hint = "Try utf-8, gb18030 or cp1252."
            raise ValueError(f'names no encoding: "{name}". {hint}') from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.format in ("an4", "recipe") or self.download) and (self.splits or not self.path):
            raise ValueError(f"needs `path` and no `splits`: {self.format} brings its own splits.")
        if (self.format == "recipe" or self.download) and is_url(self.path):
            raise ValueError("has a URL as its `path`. A recipe or a download needs a folder here.")
        if bool(self.path) == bool(self.splits):
            raise ValueError("needs either `path: all.csv` or `splits: {train: train.csv}`.")
        if (self.format == "recipe") != bool(self.recipe or self.options or self.parts):
            raise ValueError("needs `format: recipe` and `recipe: NAME` together, or neither.")
        if self.segment != Segment() and self.format != "recordings":
            raise ValueError("has `segment`, which only `format: recordings` takes.")
        if self.label and not self.has_train:
            raise ValueError("has `label` and no train split. A model's labels are never scored.")
        if self.columns:
            check_columns(self.columns, self.format, needs_text=not self.label)
        if self.download and not self.downloads:
            raise ValueError(f"has `download`, which knows only {', '.join(KNOWN)}. Give a URL.")
        return self

    @cached_property
    def downloads(self) -> list[Download]:
        if isinstance(self.download, dict):
            pattern = r"https?://.+ (md5|sha256|contents):[0-9a-f]+"
            for url, checksum in self.download.items():
                if not re.fullmatch(pattern, f"{url} {checksum}"):
                    raise ValueError("has a `download` that is not `{https://…: sha256:…}`.")
            return [Download(*pair) for pair in self.download.items()]
        known = {archive.name: archive for archive in KNOWN.get(self.format, [])}
        if isinstance(self.download, bool):
            return list(known.values()) * self.download
        for name in self.download:
            if name not in known:
                raise ValueError(f'has no part "{name}" to download. {did_you_mean(name, known)}')
        return [known[name] for name in self.download]

    @cached_property
    def sources(self) -> Sources:
        """The lists or folders that each of the corpus's own splits is read from."""
        if self.path is None:
            return {split: list(paths) for split, paths in self.splits.items()}
        if self.parts:
            return {split: [self.path] for split in self.parts}
        if not (column := self.split_column):
            return self._layout_sources
        return dict.fromkeys(column.splits, self._layout_sources["train"]) | self._layout_sources

    @cached_property
    def _layout_sources(self) -> Sources:
        """The splits that the names of the files and folders under `path` give."""
        archives = [download.name for download in self.downloads]
        return sources_in(self.format, self.path, archives) if self.path else {}

    @cached_property
    def split_column(self) -> SplitColumn | None:
        """The column by which the tables under `path` that would be trained on are divided."""
        if not (tables := self._layout_sources.get("train")):
            return None
        column = find_split_column(self.format, tables, self.encoding, self.columns)
        is_kept = column and (len(column.splits) > 1 or self.format in ("table", "nemo"))
        return column if is_kept else None

    @property
    def import_settings(self) -> dict[str, Any]:
        """The settings that shape what is imported, less those at their defaults."""
        keys = {"format", "columns", "encoding", "allow_commands", "recipe", "options", "parts"}
        values = self.model_dump(mode="json", include=keys, exclude_defaults=True)
        if self.label:
            values["keeps_rows_without_text"] = True
        if self.segment.language:
            values["language"] = self.segment.language
        return values | {"split_column": True} if self.split_column else values

    @property
    def models(self) -> dict[str, str]:
        """Each key that names a model, and that model."""
        named = {
            "segment.model": self.segment.model,
            "segment.label_model": self.segment.label_model,
            "segment.speaker_model": self.segment.speaker_model,
            "audit.model": self.audit and self.audit.model,
            "label.model": self.label and self.label.model,
        }
        return {key: model for key, model in named.items() if isinstance(model, str) and model}

    @property
    def quality_limits(self) -> QualityLimits | None:
        """With these, all of train is measured before its manifest is written."""
        return self.quality if isinstance(self.quality, QualityLimits) and self.has_train else None

    def labels(self, source: str) -> bool:
        """Whether this split's rows may lack a text. A scored one's may not."""
        return bool(self.label) and source == "train"

    def shards_of(self, source: str) -> list[str]:
        return shard_names(self.shards if source == "train" else 1)

    @property
    def has_train(self) -> bool:
        """A corpus with no train split can only be scored."""
        return "train" in self.sources

    @property
    def all_splits(self) -> list[str]:
        usual = STANDARD_SPLITS if self.has_train and self.holdout.share else ()
        return list(dict.fromkeys([*usual, *self.sources]))

    @property
    def held_out(self) -> list[str]:
        """The splits that are drawn from train, because the corpus lacks them."""
        return [split for split in self.all_splits if split not in self.sources]

    def source_of(self, split: str) -> str:
        return split if split in self.sources else "train"
