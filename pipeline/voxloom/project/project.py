"""`Project`: the work that a config asks for, each piece named by the settings that affect it.

Resources never enter a name. When a release changes a job's output, raise its entry in VERSIONS.
"""

import math
from collections import Counter
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from voxloom.config.data import Copy
from voxloom.config.feature_stores import ORIGINAL, Store, audio_files
from voxloom.config.paths import Paths, SearchPaths
from voxloom.families.decode_settings import HotwordDecode, language_model_of
from voxloom.project.references import References, folder_name
from voxloom.project.schema import Config
from voxloom.util import hashing

VERSIONS = {"import": 2, "tokens": 1, "index": 1, "decode": 6, "segment": 3, "audit": 1, "lm": 1}
# An audit's transcripts decide what is trained on, so a new number here may retrain users' models.
VERSIONS["transcribe"] = 3


@cache
def _listing_key(folder: Path) -> str:
    """Part of a copy's name, and so of its seed. The files' content is checked elsewhere."""
    return hashing.key([(p.relative_to(folder), p.stat().st_size) for p in audio_files(folder)])


class Project:
    """A resolved config, and the shared work that its experiments need."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.paths = Paths(config.output)
        self.experiments = config.experiments
        self.references = References(self.paths, self.experiments)
        self.trained = [name for name in self.experiments if self.experiments[name].is_trained]

    @cached_property
    def stores(self) -> dict[tuple[str, str, str, str], Store]:
        return {
            store.name: store
            for name in self.experiments
            for split in self.stored_splits(name)
            for store in self.stores_of(name, split)
        }

    # Each piece of shared work, and one of the experiments that ask for it.
    @cached_property
    def tokenizers(self) -> dict[str, str]:
        return {self.tokens_name(name): name for name in reversed(self.trained)}

    @cached_property
    def indexes(self) -> dict[str, str]:
        return {self.index_name(name): name for name in reversed(self.trained)}

    @cached_property
    def punctuations(self) -> dict[tuple[str, str], tuple[str, str]]:
        """By name and split, each with its corpus too."""
        return {
            (self.punctuation_name(name, corpus), split): (name, corpus)
            for name in reversed(self.trained)
            if self.experiments[name].restores_punctuation
            for split in ("train", "valid")
            for corpus in self.corpora_with(name, split)
        }

    @cached_property
    def codecs(self) -> dict[str, str]:
        users = (name for name in self.trained if self.experiments[name].family.needs_codec)
        return {self.codec_name(name): name for name in users}

    @cached_property
    def language_models(self) -> dict[str, str]:
        experiments = self.experiments
        users = (name for name in experiments if language_model_of(experiments[name].decode))
        return {self.language_model_name(name): name for name in users}

    @cached_property
    def hub_models(self) -> dict[str, str]:
        """The folder name and the reference of each model that jobs need a local copy of."""
        named = [
            needed.reference
            for experiment in self.experiments.values()
            for purpose, needed in experiment.needed_models.items()
            if purpose != "codec"  # its own job downloads it
        ]
        for corpus in self.config.corpora.values():
            named += corpus.models.values()
        on_hub = (model for model in named if model and self.references.is_on_hub(model))
        return {folder_name(model): model for model in on_hub}

    @cached_property
    def sweeps(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Each sweep's experiments, and the values that each of those has."""
        sweeps: dict[str, dict[str, dict[str, Any]]] = {}
        for name, experiment in self.experiments.items():
            if experiment.swept:
                sweeps.setdefault(experiment.swept["name"], {})[name] = experiment.swept["values"]
        return sweeps

    def seed_of(self, name: str) -> int:
        seed = self.experiments[name].seed
        return self.config.seed if seed is None else seed

    def segments(self, corpus: str, source: str) -> list[Path]:
        """The output of each segmentation job. Only the `recordings` format has any."""
        settings = self.config.corpora[corpus]
        shards = settings.shards_of(source) if settings.format == "recordings" else []
        return [self.paths.segments(corpus, source, shard) for shard in shards]

    def cuts(self, corpus: str, source: str) -> Path:
        """The cuts of one of a corpus's own splits, with the user's corrections."""
        return self._corrected(corpus, self.paths.imported(corpus, source))

    def cut_fingerprints(self, corpus: str, source: str) -> Path:
        return self._corrected(corpus, self.paths.imported_fingerprints(corpus, source))

    def _corrected(self, corpus: str, imported: Path) -> Path:
        return self.paths.corrected(corpus) / imported.name if self.applied(corpus) else imported

    def applied(self, corpus: str) -> Path | None:
        """What its corrections did, if it has any."""
        return self.paths.applied(corpus) if self.config.corpora[corpus].corrections else None

    def labels(self, corpus: str) -> list[Path]:
        settings = self.config.corpora[corpus]
        return [self.paths.labels(corpus, s) for s in settings.shards_of("train") if settings.label]

    def qualities(self, corpus: str) -> list[Path]:
        settings = self.config.corpora[corpus]
        shards = settings.shards_of("train") if settings.quality_limits else []
        return [self.paths.quality(corpus, shard) for shard in shards]

    def split_history(self, corpus: str) -> Path:
        """Keyed on `holdout`: changing it draws new splits, and changing it back restores these."""
        settings = self.config.corpora[corpus]
        return self.paths.split_history(corpus, hashing.key(settings.held_out, settings.holdout))

    def trains_voices_on(self, corpus: str) -> bool:
        """Whether a model learns a voice for each of this corpus's speakers."""
        users = (name for name in self.trained if corpus in self.corpora_with(name, "train"))
        return any(self.experiments[name].family.has_speakers for name in users)

    def same_training(self, name: str) -> list[str]:
        """The experiments that differ from this one at most in `decode` and `deploy`, and it."""
        keys = self._training_keys
        return [other for other in keys if keys[other] == keys[name]]

    @cached_property
    def _training_keys(self) -> dict[str, str]:
        ignored = {
            "decode",
            "decode_keys",
            "deploy",
            "model",
            "encoder",
            "streaming",
            "seed",
            "swept",
            "is_unsized",
        }
        return {
            name: hashing.key(
                experiment.family.label,
                self.seed_of(name),
                experiment.model_dump(mode="json", exclude=ignored),
            )
            for name, experiment in self.experiments.items()
        }

    def scored_splits(self, name: str) -> list[str]:
        corpora = (self.config.corpora[corpus] for corpus in self.experiments[name].corpus)
        splits = dict.fromkeys(split for corpus in corpora for split in corpus.all_splits)
        return [split for split in splits if split != "train"]

    def deployed_split(self, name: str) -> str:
        """The split on which its exports are scored."""
        splits = self.scored_splits(name)
        return "test" if "test" in splits else splits[-1]

    def stored_splits(self, name: str) -> list[str]:
        """Scoring reads the audio itself."""
        return ["train", "valid"] * self.experiments[name].is_trained

    def corpora_with(self, name: str, split: str) -> list[str]:
        experiment, corpora = self.experiments[name], self.config.corpora
        used = (c for c in experiment.corpus if split != "train" or experiment.shares.get(c) != 0)
        return [corpus for corpus in used if split in corpora[corpus].all_splits]

    def origin_of(self, name: str, split: str, utterance: str) -> tuple[str, str]:
        """A scored utterance's corpus and its id there. With several, ids are `corpus/id`."""
        corpora = self.corpora_with(name, split)
        corpus, _, local_id = utterance.partition("/")
        return (corpus, local_id) if len(corpora) > 1 else (corpora[0], utterance)

    def manifests(self, name: str, split: str) -> list[Path]:
        return [self.paths.manifest(corpus, split) for corpus in self.corpora_with(name, split)]

    def fingerprints(self, name: str, split: str) -> list[Path]:
        return [self.paths.fingerprints(corpus, split) for corpus in self.corpora_with(name, split)]

    def stores_of(self, name: str, split: str) -> list[Store]:
        experiment, is_train = self.experiments[name], split == "train"
        codec = self.codec_name(name) if experiment.family.needs_codec else ""
        features = experiment.family.stored_features(experiment.features, experiment.arch, codec)
        on_the_fly = is_train and experiment.augment_on_the_fly
        return [
            Store(
                self.paths,
                corpus,
                split,
                (features.as_samples or features) if on_the_fly else features,
                self._copies(experiment.augment if is_train and not on_the_fly else ()),
                self.config.corpora[corpus].shards if is_train else 1,
            )
            for corpus in self.corpora_with(name, split)
        ]

    def markers(self, name: str, *splits: str) -> list[Path]:
        stores = (store for split in splits for store in self.stores_of(name, split))
        return [marker for store in stores for marker in store.markers]

    def on_the_fly_copies(self, name: str) -> dict[str, Copy]:
        """The original and the copies that are augmented on the fly, if any are."""
        experiment = self.experiments[name]
        return self._copies(experiment.augment) if experiment.augment_on_the_fly else {}

    def _copies(self, augment: tuple[Copy, ...]) -> dict[str, Copy]:
        copies = {ORIGINAL: Copy()}
        seen: Counter[Copy] = Counter()
        for copy in augment:
            seen[copy] += 1  # a repeated entry is another copy, with another seed
            folders = [_listing_key(folder) for folder in copy.folders]
            seed = self.config.seed if copy.is_random else None
            key = hashing.key(copy, seen[copy], folders, seed)
            copies[f"{copy.label}-{key}"] = copy
        return copies

    def codec_of(self, name: str) -> str:
        """A reference to the experiment's codec. A pretrained model brings its own."""
        experiment = self.experiments[name]
        if experiment.codec or not experiment.pretrained:
            return experiment.codec or experiment.family.default_codec or ""
        if other := self.references.experiment(experiment.pretrained):
            return self.codec_of(other)
        return str(self.references.folder(experiment.pretrained) / "codec")

    def codec_name(self, name: str) -> str:
        return folder_name(self.codec_of(name))

    def language_model_name(self, name: str) -> str:
        experiment, corpora = self.experiments[name], sorted(self.corpora_with(name, "train"))
        lm = language_model_of(experiment.decode)
        assert lm
        if lm.arpa:
            return folder_name(str(lm.arpa))
        # The scored splits' sentences are left out of `lm.text`, so they affect the result.
        scored = [sorted(experiment.corpus)] * bool(lm.text)
        key = hashing.key(VERSIONS["lm"], corpora, experiment.text, lm.source, *scored)
        return f"{lm.order}gram-{key}"

    def selects(self, name: str) -> bool:
        """Whether its model is chosen on valid, among blends with its start or ways to sample."""
        experiment = self.experiments[name]
        return len(experiment.blends) > 1 or (experiment.is_trained and experiment.is_judged)

    def candidates(self, name: str) -> int:
        """About how many models are scored on valid for that choice."""
        experiment = self.experiments[name]
        ways = len(experiment.family.sampling_choices(experiment.decode)) * experiment.is_judged
        return (len(experiment.blends) + max(0, ways - 1)) * self.selects(name)

    def saves_search(self, name: str) -> bool:
        """Whether its model has a `search` folder. One that is there must be kept up to date."""
        experiment = self.experiments[name]
        exists = SearchPaths(self.paths.model(name)).folder.is_dir()
        is_needed = experiment.decode != experiment.family.decode() or self.inherited_search(name)
        return experiment.family.role == "recognizes" and bool(is_needed or exists)

    def inherited_search(self, name: str) -> str | None:
        """With `train: false` and no `decode`: the pretrained model, if it has a saved search."""
        experiment = self.experiments[name]
        source = experiment.pretrained
        if experiment.is_trained or not source or experiment.decode != experiment.family.decode():
            return None
        if other := self.references.experiment(source):
            return source if self.saves_search(other) else None
        return source if SearchPaths(self.references.folder(source)).folder.is_dir() else None

    def tunes_search(self, name: str) -> bool:
        lm = language_model_of(self.experiments[name].decode)
        return bool(lm and lm.untuned and self.corpora_with(name, "valid"))

    def decodes_by_saved_search(self, name: str) -> bool:
        decode = self.experiments[name].decode
        is_fused = isinstance(decode, HotwordDecode) and decode.is_fused
        return is_fused or bool(self.inherited_search(name))

    def inherits_tokens(self, name: str) -> str | None:
        """The model whose tokens this one extends. A TTS model always keeps its front end."""
        experiment = self.experiments[name]
        start = next(filter(None, map(experiment.start_of, experiment.trainings)), None)
        return start if experiment.tokens.are_sounds or not experiment.tokens.retrain else None

    def keeps_run_tokens(self, name: str) -> bool:
        experiment = self.experiments[name]
        trains = map(experiment.train_of, experiment.trainings)
        return any(train.on_new_data == "continue" for train in trains)

    def tokens_name(self, name: str) -> str:
        experiment, start = self.experiments[name], self.inherits_tokens(name)
        corpora, tokens = self.corpora_with(name, "train"), experiment.tokens
        if not start:
            tokens = tokens.model_copy(update={"retrain": False})
        parts: list[object] = [Path(start)] if start else []
        parts += [experiment.text] * (experiment.text.rules > 1)
        if self.keeps_run_tokens(name):  # they belong to one run, and no other may share them
            settings = [self.run_settings(name, stage) for stage in experiment.trainings]
            parts += [self.same_training(name)[0], settings]
        key = hashing.key(VERSIONS["tokens"], sorted(corpora), tokens, *parts)
        return f"{corpora[0]}-{experiment.tokens.type}-{key}"

    def layer_cache(self, name: str) -> Path | None:
        """For a fine-tuning whose inputs are the same in every epoch."""
        experiment = self.experiments[name]
        if not experiment.start or experiment.augment_on_the_fly or experiment.train.packing:
            return None
        return self.paths.layer_cache(folder_name(experiment.start))

    def punctuation_name(self, name: str, corpus: str) -> str:
        experiment = self.experiments[name]
        return f"{corpus}-{hashing.key(Path(experiment.start or ''), experiment.text.language)}"

    def punctuation_files(self, name: str, corpus: str, split: str) -> dict[str, Path]:
        """The starting model's transcripts of each shard, if punctuation is taken from them."""
        if not self.experiments[name].restores_punctuation:
            return {}
        key, shards = (
            self.punctuation_name(name, corpus),
            self.config.corpora[corpus].shards_of(split),
        )
        return {shard: self.paths.punctuation(key, split, shard) for shard in shards}

    def index_name(self, name: str) -> str:
        experiment, corpora = self.experiments[name], self.corpora_with(name, "train")
        valid_only = set(self.corpora_with(name, "valid")) - set(corpora)
        copies = sorted(self.on_the_fly_copies(name))
        key = hashing.key(
            VERSIONS["index"],
            sorted(store.name for store in self.stores_of(name, "train")),
            self.tokens_name(name),
            experiment.filter,
            experiment.family.label,
            *sorted(valid_only),
            *([experiment.features, copies] if experiment.augment_on_the_fly else ()),
            *filter(math.isfinite, experiment.family.capacity(experiment.arch)),
            *["packed"] * bool(experiment.train.packing),  # it needs a column that older ones lack
            *["punctuated"] * experiment.restores_punctuation,
        )
        label = experiment.family.label.rpartition(":")[2]  # a user's family is `module:Class`
        return f"{corpora[0]}-{label}-{key}"

    def run_settings(self, name: str, stage: str) -> dict[str, Any]:
        """What a checkpoint must share with the config to be resumed, beside the data itself."""
        experiment = self.experiments[name]
        train = experiment.train_of(stage).identity
        train.pop("init_from", None)  # the weights count, not where they were found
        return {
            "version": experiment.family.version,
            "seed": self.seed_of(name),
            "model": experiment.family.label,
            "size": experiment.size,
            "features": experiment.features.model_dump(mode="json", exclude_defaults=True),
            "arch": experiment.arch.model_dump(mode="json", exclude_defaults=True),
            "train": train,
            **({"shares": experiment.mixture} if experiment.mixture else {}),
        }
