"""From a config as written to one in which each experiment knows the model that it starts from.

Everything that can be checked without that model's weights is checked here, before any job.
"""

from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from voxloom.config.base import Name, Settings, merged
from voxloom.config.data import Conditioning
from voxloom.config.load import Places, place_of, validate
from voxloom.config.paths import Paths, is_published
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
    "arch",
    "features",
    "augment",
    "augment_on_the_fly",
    "filter",
    "tokens",
    "stages",
    "codec",
    "seed",
)


class _Start(NamedTuple):
    settings: ModelSettings
    tokens: Tokens
    text: Text
    size: str


class _Experiments(Settings):
    experiments: dict[Name, Experiment]


def resolve(
    values: dict[str, Any],
    source: str = "config",
    places: Places | None = None,
    pins: dict[str, Preset] | None = None,
    sizes: dict[str, str] | None = None,
) -> Config:
    """`pins` are presets that stand in place of the families' own, by experiment. `sizes` are for
    those that name none."""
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
    resolver.check_corpora(config)
    return config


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
        self._waiting: list[str] = []

    def experiment(self, name: str) -> Experiment:
        if name not in self._done:
            self._waiting.append(name)
            self._done[name] = self._resolved(name)
            self._waiting.pop()
        return self._done[name]

    def _resolved(self, name: str) -> Experiment:
        written = {key: value for key, value in self._written[name].items() if value is not None}
        for key in (set(FILLED_IN) - {"swept"}) & set(written):
            self._complain(name, key, "is not a setting. Remove it.")
        given = written | ({"preset": self._pins[name]} if name in self._pins else {})
        starts = {}
        if reference := written.get("pretrained"):
            start = self._start(name, "pretrained", str(reference))
            given = self._over_pretrained(name, given, start)
            starts["pretrained"] = str(reference), start
        experiment = self._validated(name, given)
        for stage in experiment.trainings:
            key = f"stages.{stage}.init_from" if stage in experiment.stages else "train.init_from"
            # A dry run works before a folder has arrived, and says that it is missing.
            if (reference := experiment.train_of(stage).init_from) and self._exists(reference):
                starts[key] = reference, self._start(name, key, reference)
        if not written.get("size") and "pretrained" not in starts:
            given |= self._size(name, experiment, [start for _, start in starts.values()])
            experiment = self._validated(name, given)
        for key, (reference, start) in starts.items():
            if difference := _difference(experiment, start):
                self._complain(name, key, f"is {reference}, {difference}")
        for stage in experiment.trainings:
            if experiment.train_of(stage).lora and not experiment.start_of(stage):
                key = f"stages.{stage}.lora" if stage in experiment.stages else "train.lora"
                self._complain(name, key, "adapts a trained model. Name one as `pretrained`.")
        if not starts:
            return experiment
        _, first = next(iter(starts.values()))
        return self._validated(name, _keeping_tokens(given, experiment, first))

    def _size(self, name: str, experiment: Experiment, starts: list[_Start]) -> dict[str, Any]:
        """For one that names none. `arch` values that shape weights are meant for the smallest."""
        family = experiment.family
        if starts and starts[0].settings.family.label == family.label:
            return {"size": starts[0].size} if _difference(experiment, starts[0]) else {}
        usual = family.arch(**experiment.preset.settings.get("arch", {}))
        if any(map(experiment.start_of, experiment.trainings)) or (
            family.weight_shapes(usual) != family.weight_shapes(experiment.arch)
        ):
            return {}
        return {"size": self._sizes.get(name, experiment.size), "is_unsized": True}

    def _over_pretrained(self, name: str, given: dict[str, Any], start: _Start) -> dict[str, Any]:
        for key in ONLY_FOR_TRAINING if train_switch(given) is False else ():
            if key in given:
                self._complain(name, key, "has no effect with `train: false`. Remove it.")
        described = start.settings.described()
        if set(given) & set(FamilyChoice.model_fields):
            choice = {key: described.get(key) for key in FamilyChoice.model_fields}
            # `model` alone fits any variant of that family.
            variant = {"encoder": None, "streaming": None}
            found = chosen_family(choice | given), chosen_family(choice | variant | given)
            if start.settings.family.label not in [family.label for family in found if family]:
                self._complain(
                    name,
                    "pretrained",
                    f"is {given['pretrained']}, a {start.settings.family.label}, and the "
                    "experiment asks for another model. Remove `model`, `encoder` and `streaming`.",
                )
        if str(given.get("size", start.size)).lower() != start.size:
            self._complain(
                name,
                "size",
                f"is {given['size']}, and {given['pretrained']} is {start.size}. Remove `size`.",
            )
        given = {key: value for key, value in given.items() if key not in FamilyChoice.model_fields}
        tokens = start.tokens.model_dump(
            mode="json", exclude={"size", "sizing", "reading", "retrain"}
        )
        if train := start.settings.family.fine_tuning_settings(start.settings.arch):
            described["train"] = train
        return merged(described | {"size": start.size, "tokens": tokens}, given)

    def _start(self, name: str, key: str, reference: str) -> _Start:
        if other := self._references.experiment(reference):
            if other in self._waiting:
                circle = " starts from ".join([*self._waiting[self._waiting.index(other) :], other])
                self._complain(name, key, f"makes a circle: {circle}. Start one of them elsewhere.")
            experiment = self.experiment(other)
            return _Start(
                experiment.after_training() if experiment.is_trained else experiment,
                experiment.tokens,
                experiment.text,
                experiment.size,
            )
        if not self._exists(reference):
            hint = did_you_mean(reference, set(self._written) - {name})
            self._complain(
                name, key, f'is "{reference}": no experiment, folder or hub name. {hint}'
            )
        try:
            folder = self._references.description(reference)
            settings = read_model_yaml(folder, self._family_named_by(name))[0]
            size = settings.family.size_of(settings.arch) or _nearest_size(settings)
            if not is_published(folder):
                return _Start(settings, *saved_settings(folder), size)
            usual = settings.family.preset(size).settings
            return _Start(settings, Tokens(**usual.get("tokens", {})), Text(**usual["text"]), size)
        except VoxloomError as error:
            self._complain(name, key, f"cannot be used. {error}")

    def _family_named_by(self, name: str) -> str | None:
        if not (model := self._written.get(name, {}).get("model")):
            return None
        keys = "experiments", name
        places = {key[2:]: place for key, place in self._places.items() if key[:2] == keys}
        return validate(FamilyChoice, {"model": model}, self._source, places).model

    def _exists(self, reference: str) -> bool:
        found = self._references
        is_named = found.experiment(reference) or found.is_on_hub(reference)
        return bool(is_named) or found.folder(reference).is_dir()

    def check_corpora(self, config: Config) -> None:
        """A model that cuts or audits a corpus must not wait for that corpus."""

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
                self.check_role(name, key, reference, "recognizes", "corpora")
                if name in corpora_behind(reference, set()):
                    complaint = (
                        f"is {reference}, which is trained on this corpus. Name another model, or "
                        f"list the corpus again under a second name, without `{key}`, to train it."
                    )
                    self._complain(name, key, complaint, "corpora")

    def check_role(
        self,
        name: str,
        key: str,
        reference: str | None,
        role: Role | None,
        under: str = "experiments",
    ) -> None:
        if not reference:
            return
        suited = [
            other
            for other, experiment in self._done.items()
            if role in (None, experiment.family.role)
        ]
        other, folder = self._references.experiment(reference), Path(reference).expanduser()
        if not other and (folder / "model.yaml").is_file():
            is_suited = role in (None, self._start(name, key, reference).settings.family.role)
        else:  # a hub name, or a folder that is not there yet, has a slash
            is_suited = other in suited if other else "/" in reference or folder.is_dir()
        if other == name and under == "experiments":
            self._complain(name, key, "is this experiment itself. Name another model.")
        if not is_suited:
            self._complain(
                name,
                key,
                f'is "{reference}", which is no suitable experiment, hub name or folder. '
                f"{did_you_mean(reference, suited)}",
                under,
            )

    def _validated(self, name: str, given: dict[str, Any]) -> Experiment:
        one = validate(_Experiments, {"experiments": {name: given}}, self._source, self._places)
        return next(iter(one.experiments.values()))

    def _complain(
        self, name: str, key: str, complaint: str, under: str = "experiments"
    ) -> NoReturn:
        keys = under, name, *key.split(".")
        place = place_of(keys, self._places, self._source)
        raise VoxloomError(f"{place}: `{'.'.join(keys)}` {complaint}") from None


def _difference(experiment: Experiment, start: _Start) -> str | None:
    """Why the experiment cannot take this model's weights."""
    family, other = experiment.family, start.settings
    cure = (
        "Remove that setting."
        if experiment.pretrained
        else "Use `pretrained` in place of `init_from`."
    )
    if family.label != other.family.label:
        return f"a {other.family.label}, and this experiment is a {family.label}. {cure}"

    def shapes(settings: ModelSettings) -> dict[str, Any]:
        features = settings.features.model_dump(exclude=set(Conditioning.model_fields))
        arch = family.weight_shapes(settings.arch)
        return {f"features.{k}": v for k, v in features.items()} | {
            f"arch.{k}": v for k, v in arch.items()
        }

    ours, theirs = shapes(experiment), shapes(other)
    for key in ours:
        if ours[key] != theirs.get(key):
            size = f" (size {start.size})" * (start.size != experiment.size)
            return f"whose `{key}` is {theirs.get(key)}{size}, and here it is {ours[key]}. {cure}"
    return None


def _keeping_tokens(given: dict[str, Any], experiment: Experiment, start: _Start) -> dict[str, Any]:
    """A fine-tuned model keeps its tokens and its normalisation, unless others are asked for."""
    asked, tokens = given.get("tokens") or {}, experiment.tokens
    if not tokens.are_sounds and not tokens.retrain:
        is_other_type = asked.get("type") is not None and tokens.type != start.tokens.type
        if is_other_type or tokens.size not in ("auto", start.tokens.size):
            return merged(given, {"tokens": {"retrain": True}})
        given = merged(given, {"tokens": {"type": start.tokens.type}})
    if tokens.retrain:
        return given
    text = start.text.model_dump(mode="json", exclude_defaults=True)
    has_options = any(value is not None for value in (given.get("text") or {}).values())
    return merged({"text": text | {"rules": 2 if has_options else start.text.rules}}, given)


def _nearest_size(settings: ModelSettings) -> str:
    """A saved model does not say which preset it came from."""
    family = settings.family
    shapes = family.weight_shapes(settings.arch)

    def distance(size: str) -> float:
        usual = family.weight_shapes(family.arch(**family.presets[size].settings.get("arch", {})))
        pairs = ((value, usual.get(key)) for key, value in shapes.items())
        return sum(
            abs(a - b) / max(a, b, 1) if isinstance(a, int) and isinstance(b, int) else a != b
            for a, b in pairs
        )

    return min(family.presets, key=distance)
