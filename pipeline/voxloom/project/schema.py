"""The whole config, with each experiment's preset filled in."""

import math
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from voxloom.config.base import (
    DECIMALS,
    Name,
    SettingError,
    Settings,
    UnknownKeyError,
    UserPath,
    as_choice,
    as_list,
    merged,
)
from voxloom.config.cluster import Cluster
from voxloom.config.corpus import Corpus
from voxloom.config.data import Copy, Filter
from voxloom.config.deploy import Runtime, RuntimeName
from voxloom.config.gpu_specs import GpuSpec
from voxloom.config.presets import Preset
from voxloom.config.text import Text, Tokens
from voxloom.config.track import Track
from voxloom.config.train import USUAL_RATE, Train
from voxloom.families.base import NeededModel
from voxloom.families.decode_settings import language_model_of
from voxloom.families.settings import ModelSettings, chosen_family
from voxloom.text.languages import is_language
from voxloom.util.errors import did_you_mean, some

# No config sets these.
FILLED_IN = ("preset", "is_trained", "is_unsized", "shares", "swept", "decode_keys")
Seed = Annotated[NonNegativeInt, Field(lt=2**63)]
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Experiment(ModelSettings):
    """One model: what it is, what it is trained on, and how it is scored."""

    corpus: Annotated[tuple[Name, ...], BeforeValidator(as_list), Field(min_length=1)]
    """A corpus's name, or a list of names, which are pooled. `{a: 0.7, b: 0.3}` mixes them by
    their share of the audio; one whose share is 0 is only validated and scored."""
    pretrained: str | None = None
    """A model to fine-tune or to score: an experiment, a folder or a hub name. It gives the
    family, shapes, features and tokens, so `model` can be left out."""
    size: str = "tiny"
    """`tiny` learns on a laptop's CPU; `base` is the published size. If it is left out, a new run
    takes the family's next size from 20 hours of audio, and `base` from 200."""
    augment: tuple[Copy, ...] = ()
    """One extra copy of train for each entry."""
    augment_on_the_fly: bool = False
    """Store only the audio, and draw each copy's effects afresh whenever it is trained on."""
    filter: Filter = Filter()
    """Which training utterances to remove. Each copy is judged on its own."""
    text: Text = Text()
    """How transcripts are normalised."""
    tokens: Tokens = Tokens()
    """The units that the model writes or reads."""
    codec: str | None = None
    """For a family that works on codec tokens: the codec, as an experiment, a folder or a hub
    name."""
    train: Train = Train()
    """The training loop. `train: false` only scores the `pretrained` model."""
    stages: dict[str, Train] = {}
    """For a family that is trained in stages: each stage's overrides of `train`."""
    seed: Seed | None = None
    """Seeds its weights and batches, in place of the config's `seed`."""
    deploy: Annotated[tuple[RuntimeName, ...], BeforeValidator(as_list)] = ()
    """Runtimes to export the model for. Each export is scored on test, in that runtime."""
    sweep: dict[str, Any] | None = None
    """Lists of values for any of these keys, as in `{train.lr: [0.001, 0.003], seed: [0, 1]}`. Each
    combination is an experiment."""

    preset: Preset = Preset()
    is_trained: bool = True
    is_unsized: bool = False  # its size follows from its data
    shares: dict[str, float] = {}
    swept: dict[str, Any] = {}  # its sweep's `name`, and its own `values`
    decode_keys: tuple[str, ...] = ()  # those that the config sets

    @model_validator(mode="before")
    @classmethod
    def _corpora_by_share(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(values.get("corpus"), dict):
            return values
        return values | {"corpus": list(values["corpus"]), "shares": _shares(values["corpus"])}

    @model_validator(mode="before")
    @classmethod
    def _over_the_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not (family := chosen_family(values)):
            return values
        if (switch := train_switch(values)) is not None:
            values = values | {"train": None, "is_trained": switch}
        size = as_choice(str(values.get("size") or next(iter(family.presets))), family.presets)
        if size not in family.presets:
            raise SettingError("size", f'is "{size}". {did_you_mean(size, family.presets)}')
        if pinned := values.get("preset"):
            preset = pinned if isinstance(pinned, Preset) else Preset.from_json(pinned)
        else:
            preset = family.preset(size, _is_fine_tuned(values, family.stages))
        filled = merged(preset.settings, values) | {"size": size, "preset": preset}
        text, tokens = filled.get("text"), filled.get("tokens")
        if family.role == "speaks" and isinstance(text, dict) and isinstance(tokens, dict):
            filled["tokens"] = tokens | {"language": tokens.get("language") or text.get("language")}
        train, stages = values.get("train") or {}, filled.get("stages") or {}
        if not isinstance(train, dict) or not isinstance(stages, dict):
            return filled
        filled["train"] = common = _train_over(preset.settings.get("train", {}), train, preset)
        filled["stages"] = {
            name: _train_over(common, overrides, preset)
            if isinstance(overrides, dict)
            else overrides
            for name, overrides in stages.items()
        }
        return filled

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.stages:
            if not name or name not in self.family.stages:
                hint = did_you_mean(name, filter(None, self.family.stages))
                raise UnknownKeyError(f"stages.{name}", hint)
        if len(set(self.corpus)) < len(self.corpus):
            raise ValueError("names a corpus twice. Name it once, and `augment` it for more.")
        if self.codec and not self.family.needs_codec:
            raise ValueError(f"has a `codec`, which a {self.model} does not use. Remove it.")
        are_sounds = self.tokens.are_sounds
        if are_sounds != (self.family.role == "speaks"):
            kinds = "bpe, unigram or char" if are_sounds else "phoneme, espeak or symbols"
            raise ValueError(f"has {self.tokens.type} tokens, and a {self.model} takes {kinds}.")
        if self.tokens.retrain and self.family.new_text == "spell":
            raise ValueError(
                f"asks for other `tokens`, but a {self.model}'s spell any text. Remove `tokens`."
            )
        if self.text.language and not is_language(self.text.language):
            raise SettingError(
                "text.language",
                f'is "{self.text.language}", which names no language. Write a code or a name, '
                "such as de, pt-BR or German.",
            )
        fitting = [
            name
            for name in get_args(RuntimeName)
            if (runtime := Runtime.named(name)).role == self.family.role
            and runtime.format in self.family.export_formats
        ]
        for name in (name for name in self.deploy if name not in fitting):
            cure = (
                f"It runs in {some(fitting, len(fitting))}." if fitting else "Use `voxloom export`."
            )
            raise SettingError("deploy", f"has {name}, which scores no {self.model}. {cure}")
        if self.deploy and self.family.role == "speaks" and not self.recognizer:
            raise SettingError("deploy", "needs a judge. Name one as `decode.recognizer`.")
        if Copy() in self.augment:
            raise ValueError(
                "has an `augment` entry that changes nothing. Remove it: "
                "the original audio is always trained on."
            )
        if self.augment_on_the_fly and not self.augment:
            raise ValueError("has `augment_on_the_fly`, and no `augment` entry. Add one.")
        if self.augment_on_the_fly and (self.family.needs_codec or not self.features.as_samples):
            raise ValueError(
                f"has `augment_on_the_fly`, which a {self.model} cannot use. Remove it."
            )
        for train in map(self.train_of, self.trainings):
            able = {
                "packing": self.family.packs,
                "restore_punctuation": self.family.writes_punctuation,
            }
            for key in (key for key in able if getattr(train, key) and not able[key]):
                raise SettingError(f"train.{key}", f"is not for a {self.model}. Remove it.")
        if not self.swept and any(self.train_of(s).drop_margin is not None for s in self.trainings):
            raise ValueError("has `train.drop_margin`, and no `sweep` to fall behind in. Add one.")
        if not self.is_trained and not self.pretrained:
            raise ValueError("has `train: false`, so it needs a `pretrained` model to score.")
        if self.pretrained and any(self.train_of(stage).init_from for stage in self.trainings):
            raise ValueError("has both `pretrained` and `init_from`. Keep `pretrained`.")
        return self

    @property
    def trainings(self) -> tuple[str, ...]:
        """The stage of each of its training jobs. A family with one has the stage ""."""
        return self.family.stages if self.is_trained else ()

    @property
    def mixture(self) -> dict[str, float]:
        """The share of each corpus that is trained on, if several are mixed."""
        shares = {name: share for name, share in sorted(self.shares.items()) if share}
        return shares if len(shares) > 1 else {}

    @property
    def recognizer(self) -> str | None:
        return getattr(self.decode, "recognizer", None) or None

    @property
    def own_decode(self) -> dict[str, Any]:
        """The `decode` values that the config sets. They override a voice's saved ones."""
        changed = self.decode.model_dump(mode="json", exclude_defaults=True)
        return changed | self.decode.model_dump(mode="json", include=set(self.decode_keys))

    @property
    def own_sampling(self) -> dict[str, Any]:
        """Those of them that are saved with a voice, and not chosen on valid."""
        choices = self.family.sampling_choices(self.decode)
        return {
            key: value for key, value in self.own_decode.items() if choices and key in choices[0]
        }

    def fitting_seconds(self, train_seconds: float) -> float:
        """On one core, for what is fitted to each candidate model after training."""
        tuned_candidates = sum(share > 0 for share in self.blends)
        return tuned_candidates * self.family.fitting_seconds(self.arch, train_seconds)

    @property
    def is_judged(self) -> bool:
        """Whether a recogniser listens to the candidates for its saved voice."""
        has_choices = len(self.blends) > 1 or self.family.sampling_choices(self.decode)
        return bool(self.family.role == "speaks" and self.recognizer and has_choices)

    @property
    def needed_models(self) -> dict[str, NeededModel]:
        """By role: each training's starting model, the codec, the family's own, the ASR judge."""
        needed = {"start": NeededModel("pretrained", self.pretrained)} if self.pretrained else {}
        for stage in self.trainings:
            if start := self.train_of(stage).init_from:
                key = f"stages.{stage}" if stage in self.stages else "train"
                needed[f"start {stage}".strip()] = NeededModel(f"{key}.init_from", start)
        if self.codec:
            needed["codec"] = NeededModel("codec", self.codec, "codes")
        for purpose, model in self.family.needed_models(self.arch, self.decode).items():
            needed[f"family's {purpose}"] = model  # it may have a "codec" or a "judge" of its own
        if judge := self.recognizer:
            needed["judge"] = NeededModel("decode.recognizer", judge, "recognizes", False)
        return needed

    @property
    def family_models(self) -> list[NeededModel]:
        """Those that its family asks for."""
        return list(self.family.needed_models(self.arch, self.decode).values())

    @property
    def trained_from(self) -> list[str]:
        """The other models whose training data have shaped its weights."""
        needed = self.needed_models.values()
        return list(dict.fromkeys(model.reference for model in needed if model.in_training))

    @property
    def start(self) -> str | None:
        """The one model that all of its trainings start from, if there is one."""
        starts = set(map(self.start_of, self.trainings))
        return starts.pop() if len(starts) == 1 else None

    @property
    def blends(self) -> tuple[float, ...]:
        """The shares of the tuned weights that compete to be saved, given ample audio."""
        return self.blends_for()

    def blends_for(self, hours: float = 1) -> tuple[float, ...]:
        return self.train_of(self.trainings[0]).blends_for(hours) if self.start else (1.0,)

    @property
    def restores_punctuation(self) -> bool:
        is_kept = "keep" in (self.text.case, self.text.punctuation)
        return bool(self.start) and self.train.restore_punctuation and is_kept

    @property
    def needs_partners(self) -> bool:
        return self.family.needs_partners(self.arch)

    def train_of(self, stage: str) -> Train:
        return self.stages.get(stage, self.train)

    def start_of(self, stage: str) -> str | None:
        """The model that this training takes its first weights from."""
        return self.pretrained or self.train_of(stage).init_from


def train_switch(values: dict[str, Any]) -> bool | None:
    """The value of `train: false` or `train: true`; None where `train` holds settings."""
    train = values.get("train")
    return _SWITCHES.get(str(train).strip().lower()) if isinstance(train, bool | str) else None


def _shares(written: dict[str, Any]) -> dict[str, float]:
    """They may be written as 0.7, 70 or 70%, and are scaled to add up to 1."""
    shares = {}
    for name, share in written.items():
        try:
            number = str(share).strip()
            shares[str(name)] = float(number.removesuffix("%")) / (100 if "%" in number else 1)
        except ValueError:
            shares[str(name)] = math.nan
        if not 0 <= shares[str(name)] < math.inf:
            problem = "has no share" if share is None else f'is "{share}", which is no share'
            raise SettingError(f"corpus.{name}", f"{problem}. Give a number from 0 up. {DECIMALS}")
    if not (total := sum(shares.values())):
        raise SettingError("corpus", "has no share above 0. Give one to a corpus to train on.")
    return {name: round(share / total, 9) for name, share in shares.items()}


def _is_fine_tuned(values: dict[str, Any], stages: tuple[str, ...]) -> bool:
    def get(settings: Any, key: str) -> Any:
        return settings.get(key) if isinstance(settings, dict) else None

    in_every_stage = all(get(get(values.get("stages"), stage), "init_from") for stage in stages)
    return bool(values.get("pretrained") or get(values.get("train"), "init_from") or in_every_stage)


def _train_over(base: dict[str, Any], overrides: dict[str, Any], preset: Preset) -> dict[str, Any]:
    base = dict(base)
    if overrides.get("steps") or overrides.get("epochs"):
        base |= {"steps": None, "epochs": None}
    optimizer = as_choice(str(overrides.get("optimizer")), USUAL_RATE)
    base_optimizer = as_choice(base.get("optimizer", "adamw"), USUAL_RATE)
    if optimizer in USUAL_RATE and optimizer != base_optimizer:
        # One optimiser's rate is absurd for the other.
        base["lr"] = preset.rate_scale * USUAL_RATE[optimizer]
    if scales := base.get("lr_scale"):  # a part that the user freezes has no rate of the preset's
        frozen = as_list(overrides.get("freeze"))
        base["lr_scale"] = {part: scale for part, scale in scales.items() if part not in frozen}
    return merged(base, overrides)


class Output(Settings):
    """The part of a config that says where its results are."""

    output: UserPath = Path("results")
    """The folder for all results."""

    @field_validator("output")
    @classmethod
    def _no_wildcard(cls, path: Path) -> Path:
        if set("{}") & set(str(path)):
            raise ValueError("holds a brace, which Snakemake reads as a wildcard. Rename it.")
        return path


class Config(Output):
    """A whole config file."""

    seed: Seed = 0
    """Seeds weights, batches and augmentation. Held-out splits do not depend on it."""
    corpora: Annotated[dict[Name, Corpus], Field(min_length=1)]
    """Corpora, by any name."""
    experiments: dict[Name, Experiment] = {}
    """Experiments, by any name."""
    cluster: Cluster | None = None
    """Node types for `--profile slurm`, in place of the profile's `cluster.yaml`."""
    cards: dict[Name, GpuSpec] = {}
    """More GPUs for `voxloom plan`, by any name."""
    track: Track | None = None
    """`mlflow` or `wandb`, which is sent each run's settings, curves, scores and samples."""
    extra: dict[str, Any] = {}
    """Anything that your own rules need. They read it as `config["extra"]`; Voxloom does not."""

    @model_validator(mode="after")
    def _corpora_suit(self) -> Self:
        for name, experiment in self.experiments.items():
            for corpus in experiment.corpus:
                if corpus not in self.corpora:
                    raise ValueError(
                        f'gives experiment "{name}" the corpus "{corpus}", which is not under '
                        f"`corpora`. {did_you_mean(corpus, self.corpora)}"
                    )
            for corpus, share in experiment.shares.items() if experiment.is_trained else ():
                if share and "train" not in self.corpora[corpus].all_splits:
                    raise SettingError(
                        f"experiments.{name}.corpus.{corpus}",
                        "has a share, and no split named train. Give it the share 0.",
                    )
            corpora = (self.corpora[corpus] for corpus in experiment.corpus)
            splits = {split for corpus in corpora for split in corpus.all_splits}
            if experiment.is_trained and "train" not in splits:
                raise SettingError(
                    f"experiments.{name}.corpus",
                    "has no split named train. Add one; or, to score a model without training, "
                    "give `pretrained: MODEL` and `train: false`.",
                )
            lm = language_model_of(experiment.decode)
            if lm and not (lm.arpa or lm.text or "train" in splits):
                raise SettingError(
                    f"experiments.{name}.decode.lm",
                    "has no text, as the corpus has no train split. Give it `text` or `arpa`.",
                )
            if experiment.is_trained and "valid" not in splits:
                raise SettingError(
                    f"experiments.{name}.corpus",
                    "has no split named valid. Add a corpus that has one, or raise `holdout`.",
                )
        return self
