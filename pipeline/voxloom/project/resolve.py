"""Resolving a config: each experiment inherits settings from the model that it starts from.

Everything that can be checked without that model's weights is checked here, before any job.
"""

from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from voxloom.config.base import Name, Settings, merged
from voxloom.config.data import Conditioning
from voxloom.config.load import Places, place_of, validate
from voxloom.config.paths import Paths, corrections_file, is_published
from voxloom.config.presets import Preset
from voxloom.config.text import Text, Tokens
from voxloom.families.base import Role
from voxloom.families.settings import FamilyChoice, ModelSettings, chosen_family, read_model_yaml
from voxloom.project.references import References
from voxloom.project.schema import FILLED_IN, Config, Experiment, Output, train_switch
from voxloom.project.sweeps import expand
from voxloom.text.tokenizers.files import saved_settings
from voxloom.util.errors import VoxloomError, did_you_mean

ONLY_FOR_TRAINING = (
    *("arch", "features", "augment", "augment_on_the_fly", "filter"),
    *("tokens", "stages", "codec", "seed"),
)

_TABLES = ".tsv", ".csv", ".txt", ".xlsx", ".xls", ".ods", ".numbers"


class _Start(NamedTuple):
    settings: ModelSettings
    tokens: Tokens
    text: Text
    size: str
    is_published: bool = False


class _Experiments(Settings):
    experiments: dict[Name, Experiment]


def resolve(
    values: dict[str, Any],
    source: str = "config",
    places: Places | None = None,
    pins: dict[str, Preset] | None = None,
    sizes: dict[str, str] | None = None,
) -> Config:
    """`pins` override the families' presets, and `sizes` fill in missing sizes, by experiment."""
    places = dict(places or {})
    values = expand(values, source, places)
    written = values.get("experiments") or {}
    if not isinstance(written, dict) or not all(isinstance(e, dict) for e in written.values()):
        return validate(Config, values, source, places)
    output = validate(Output, {"output": values.get("output")}, source, places).output
    resolver = _Resolver(written, Paths(output), source, places, pins or {}, sizes or {})
    experiments = {name: resolver.experiment(name) for name in written}
    config = validate(Config, values | {"experiments": experiments}, source, places)
    for name, experiment in experiments.items():
        for needed in experiment.needed_models.values():
            resolver.check_role(name, needed.setting, needed.reference, needed.role)
        resolver.check_no_circle([name])
    resolver.check_corpora(config)
    # Settled here, because a review may write its first correction while jobs run.
    corpora = {
        name: corpus.model_copy(update={"corrections": corpus.corrections or _corrections(name)})
        for name, corpus in config.corpora.items()
    }
    return config.model_copy(update={"corpora": corpora})


def _corrections(corpus: str) -> Path | None:
    """A spreadsheet may save them under another suffix, and they would then be ignored."""
    usual = corrections_file(corpus)
    saved = usual.stat().st_mtime_ns if usual.exists() else -1
    for file in usual.parent.glob("*"):
        is_copy = file.stem.casefold() == corpus.casefold() and file.suffix.lower() in _TABLES
        if is_copy and file.stat().st_mtime_ns > saved:
            raise VoxloomError(
                f"Only {usual} is read, and {file} is newer. Save it as that, or move it away."
            )
    return usual if usual.exists() else None


class _Resolver:
    def __init__(
        self,
        written: dict[str, dict[str, Any]],
        paths: Paths,
        source: str,
        places: Places,
        pins: dict[str, Preset],
        sizes: dict[str, str],
    ) -> None:
        self._written, self._source, self._places, self._pins = written, source, places, pins
        self._sizes = sizes
        self._references = References(paths, list(map(str, written)))
        self._done: dict[str, Experiment] = {}
        self._resolving: list[str] = []

    def experiment(self, name: str) -> Experiment:
        if name not in self._done:
            self._resolving.append(name)
            self._done[name] = self._resolved(name)
            self._resolving.pop()
        return self._done[name]

    def _resolved(self, name: str) -> Experiment:
        written = {key: value for key, value in self._written[name].items() if value is not None}
        for key in (set(FILLED_IN) - {"swept"}) & set(written):
            self._fail(name, key, "is not a setting. Remove it.")
        values = written | ({"preset": self._pins[name]} if name in self._pins else {})
        if isinstance(decode := written.get("decode"), dict):
            values["decode_keys"] = sorted(str(key) for key in decode if decode[key] is not None)
        starts = {}
        if reference := written.get("pretrained"):
            start = self._start(name, "pretrained", str(reference))
            values = self._over_pretrained(name, values, start)
            starts["pretrained"] = str(reference), start
        experiment = self._validated(name, values)
        for stage in experiment.trainings:
            key = f"stages.{stage}.init_from" if stage in experiment.stages else "train.init_from"
            # A dry run works before a folder has arrived, and says that it is missing.
            if (reference := experiment.train_of(stage).init_from) and self._exists(reference):
                starts[key] = reference, self._start(name, key, reference)
        if not written.get("size") and "pretrained" not in starts:
            values |= self._size(name, experiment, [start for _, start in starts.values()])
            experiment = self._validated(name, values)
        for key, (reference, start) in starts.items():
            if difference := _difference(experiment, start):
                self._fail(name, key, f"is {reference}, {difference}")
        for stage in experiment.trainings:
            if experiment.train_of(stage).lora and not experiment.start_of(stage):
                key = f"stages.{stage}.lora" if stage in experiment.stages else "train.lora"
                self._fail(name, key, "adapts a trained model. Name one as `pretrained`.")
        if not starts:
            return experiment
        _, first = next(iter(starts.values()))
        return self._validated(name, _keeping_tokens(values, experiment, first))

    def _size(self, name: str, experiment: Experiment, starts: list[_Start]) -> dict[str, Any]:
        """The size, if the config names none. Custom weight shapes in `arch` imply the smallest."""
        family = experiment.family
        if starts and starts[0].settings.family.label == family.label:
            return {"size": starts[0].size} if _difference(experiment, starts[0]) else {}
        default_arch = _preset_arch(experiment.preset, experiment.arch)
        if any(map(experiment.start_of, experiment.trainings)) or (
            family.weight_shapes(default_arch) != family.weight_shapes(experiment.arch)
        ):
            return {}
        return {"size": self._sizes.get(name, experiment.size), "is_unsized": True}

    def _over_pretrained(self, name: str, values: dict[str, Any], start: _Start) -> dict[str, Any]:
        for key in ONLY_FOR_TRAINING if train_switch(values) is False else ():
            if key in values:
                self._fail(name, key, "has no effect with `train: false`. Remove it.")
        family, choice_keys = start.settings.family, FamilyChoice.model_fields
        described = start.settings.described()
        if start.is_published:  # it says nothing of how to train it, and the preset does
            described["arch"] = start.settings.arch.model_dump(mode="json", exclude_unset=True)
        if set(values) & set(choice_keys):
            choice = {key: described.get(key) for key in choice_keys}
            # `model` alone fits any variant of that family.
            variant = {"encoder": None, "streaming": None}
            families = chosen_family(choice | values), chosen_family(choice | variant | values)
            if family.label not in [chosen.label for chosen in families if chosen]:
                problem = (
                    f"is {values['pretrained']}, a {family.label}, and the experiment asks for "
                    "another model. Remove `model`, `encoder` and `streaming`."
                )
                self._fail(name, "pretrained", problem)
        if str(values.get("size", start.size)).lower() != start.size:
            problem = f"is {values['size']}, and {values['pretrained']} is {start.size}."
            self._fail(name, "size", f"{problem} Remove `size`.")
        values = {key: value for key, value in values.items() if key not in choice_keys}
        not_inherited = {"size", "sizing", "reading", "retrain"}
        tokens = start.tokens.model_dump(mode="json", exclude=not_inherited)
        if train := family.fine_tuning_settings(start.settings.arch):
            described["train"] = train
        described |= {"size": start.size, "tokens": tokens}
        given = values["arch"] if isinstance(values.get("arch"), dict) else {}
        if "preset" not in values and train_switch(values) is not False:
            own = family.preset_after(start.settings.arch, given, start.tokens.language or "")
            values |= {"preset": own} if own else {}
        overrides = values["preset"].overrides if "preset" in values else {}
        return merged(merged(described, overrides), values)

    def _start(self, name: str, key: str, reference: str) -> _Start:
        if other := self._references.experiment(reference):
            if other in self._resolving:
                since = self._resolving[self._resolving.index(other) :]
                cycle = " starts from ".join([*since, other])
                self._fail(name, key, f"makes a circle: {cycle}. Start one of them elsewhere.")
            experiment = self.experiment(other)
            saved = experiment.after_training() if experiment.is_trained else experiment
            return _Start(saved, experiment.tokens, experiment.text, experiment.size)
        if not self._exists(reference):
            hint = did_you_mean(reference, set(self._written) - {name})
            self._fail(name, key, f'is "{reference}": no experiment, folder or hub name. {hint}')
        try:
            folder = self._references.description(reference)
            settings = read_model_yaml(folder, self._family_named_by(name))[0]
            size = settings.family.size_of(settings.arch) or _nearest_size(settings)
            if not is_published(folder):
                return _Start(settings, *saved_settings(folder), size)
            defaults = settings.family.preset(size).settings
            text = Text(**defaults["text"] | settings.family.published_text(settings.arch))
            return _Start(settings, Tokens(**defaults.get("tokens", {})), text, size, True)
        except VoxloomError as error:
            self._fail(name, key, f"cannot be used. {error}")

    def _family_named_by(self, name: str) -> str | None:
        if not (model := self._written.get(name, {}).get("model")):
            return None
        keys = "experiments", name
        places = {key[2:]: place for key, place in self._places.items() if key[:2] == keys}
        return validate(FamilyChoice, {"model": model}, self._source, places).model

    def _exists(self, reference: str) -> bool:
        references = self._references
        is_named = references.experiment(reference) or references.is_on_hub(reference)
        return bool(is_named) or references.folder(reference).is_dir()

    def check_no_circle(self, chain: list[str]) -> None:
        """No model may be needed to train one that it needs itself. `chain` leads to it."""
        for needed in self._done[chain[-1]].needed_models.values():
            if not needed.in_training or not (
                other := self._references.experiment(needed.reference)
            ):
                continue
            if other in chain:
                circle = " needs ".join([*chain[chain.index(other) :], other])
                self._fail(
                    chain[-1], needed.setting, f"makes a circle: {circle}. Name another model."
                )
            self.check_no_circle([*chain, other])

    def check_corpora(self, config: Config) -> None:
        """A model that segments or audits a corpus must not depend on that corpus."""

        def corpora_behind(reference: str | None, seen: set[str]) -> set[str]:
            if not (name := self._references.experiment(reference or "")) or name in seen:
                return set()
            seen.add(name)
            experiment = config.experiments[name]
            used = set(experiment.corpus if experiment.is_trained else ())
            models: list[str | None] = [*experiment.trained_from]
            models += [model for corpus in used for model in config.corpora[corpus].models.values()]
            return used.union(*(corpora_behind(model, seen) for model in models))

        for name, corpus in config.corpora.items():
            for key, reference in corpus.models.items():
                role: Role | None = None if key.endswith("speaker_model") else "recognizes"
                self.check_role(name, key, reference, role, "corpora")
                if name in corpora_behind(reference, set()):
                    problem = (
                        f"is {reference}, which is trained on this corpus. Name another model, or "
                        f"list the corpus again under a second name, without `{key}`, to train it."
                    )
                    self._fail(name, key, problem, "corpora")

    def check_role(
        self, name: str, key: str, reference: str, role: Role | None, under: str = "experiments"
    ) -> None:
        if not reference:
            return
        suited = [other for other, done in self._done.items() if role in (None, done.family.role)]
        other, folder = self._references.experiment(reference), Path(reference).expanduser()
        if not other and (folder / "model.yaml").is_file():
            is_suited = role in (None, self._start(name, key, reference).settings.family.role)
        else:  # a hub name, or a folder that is not there yet, has a slash
            is_suited = other in suited if other else "/" in reference or folder.is_dir()
            is_suited |= self._references.is_on_hub(reference)
        if other == name and under == "experiments":
            self._fail(name, key, "is this experiment itself. Name another model.")
        if not is_suited:
            problem = f'is "{reference}", which is no suitable experiment, hub name or folder.'
            self._fail(name, key, f"{problem} {did_you_mean(reference, suited)}", under)

    def _validated(self, name: str, values: dict[str, Any]) -> Experiment:
        parsed = validate(_Experiments, {"experiments": {name: values}}, self._source, self._places)
        return next(iter(parsed.experiments.values()))

    def _fail(self, name: str, key: str, problem: str, under: str = "experiments") -> NoReturn:
        keys = under, name, *key.split(".")
        place = place_of(keys, self._places, self._source)
        raise VoxloomError(f"{place}: `{'.'.join(keys)}` {problem}") from None


def _difference(experiment: Experiment, start: _Start) -> str | None:
    """Why the experiment cannot take this model's weights."""
    family, other = experiment.family, start.settings
    advice = "Use `pretrained` in place of `init_from`."
    if experiment.pretrained:
        advice = "Remove that setting."
    if family.label != other.family.label:
        return f"a {other.family.label}, and this experiment is a {family.label}. {advice}"

    def shapes(settings: ModelSettings) -> dict[str, Any]:
        features = settings.features.model_dump(exclude=set(Conditioning.model_fields))
        named = {f"features.{key}": value for key, value in features.items()}
        arch = family.weight_shapes(settings.arch)
        return named | {f"arch.{key}": value for key, value in arch.items()}

    needed, saved = shapes(experiment), shapes(other)
    for key, value in needed.items():
        if value != saved.get(key):
            size = f" (size {start.size})" * (start.size != experiment.size)
            return f"whose `{key}` is {saved.get(key)}{size}, and here it is {value}. {advice}"
    return None


def _keeping_tokens(
    values: dict[str, Any], experiment: Experiment, start: _Start
) -> dict[str, Any]:
    """A fine-tuned model keeps its tokens and its normalisation, unless others are asked for."""
    requested, tokens = values.get("tokens") or {}, experiment.tokens
    if not tokens.are_sounds and not tokens.retrain:
        is_other_type = requested.get("type") is not None and tokens.type != start.tokens.type
        if is_other_type or tokens.size not in ("auto", start.tokens.size):
            return merged(values, {"tokens": {"retrain": True}})
        values = merged(values, {"tokens": {"type": start.tokens.type}})
    if tokens.retrain:
        return values
    text = start.text.model_dump(mode="json", exclude_defaults=True)
    has_options = any(value is not None for value in (values.get("text") or {}).values())
    return merged({"text": text | {"rules": 2 if has_options else start.text.rules}}, values)


def _nearest_size(settings: ModelSettings) -> str:
    """A saved model does not say which preset it came from."""
    family = settings.family
    shapes = family.weight_shapes(settings.arch)

    def distance(size: str) -> float:
        defaults = family.weight_shapes(_preset_arch(family.presets[size], settings.arch))
        pairs = ((value, defaults.get(key)) for key, value in shapes.items())
        return sum(
            abs(a - b) / max(a, b, 1) if isinstance(a, int) and isinstance(b, int) else a != b
            for a, b in pairs
        )

    return min(family.presets, key=distance)


def _preset_arch(preset: Preset, arch: Settings) -> Settings:
    """Keys with no default, such as a teacher's name, are taken from `arch`."""
    required = {key: value for key, value in arch if type(arch).model_fields[key].is_required()}
    return type(arch)(**required | preset.settings.get("arch", {}))
