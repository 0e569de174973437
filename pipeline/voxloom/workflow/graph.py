"""Every job of a project: what it reads, what it writes, and the settings that shape it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from voxloom.config.data import Codes, Copy
from voxloom.config.feature_stores import ORIGINAL, Store
from voxloom.config.paths import MODEL_FILES, TRAINED_ON, SearchPaths
from voxloom.project import runs
from voxloom.project.project import VERSIONS, Project
from voxloom.workflow.corpus_jobs import corpus_jobs
from voxloom.workflow.fingerprints import Input
from voxloom.workflow.job import Job as Job
from voxloom.workflow.job import job_id as job_id
from voxloom.workflow.job import model_input, results
from voxloom.workflow.search_jobs import search_jobs

_OPTIONAL_DECODE = "lm", "hotwords", "segment"  # older records lack them


def training_name(name: str, stage: str) -> str:
    """As it stands in a rule's name."""
    return f"{name}+{stage}" if stage else name


def model_files(folder: Path) -> list[Path]:
    return [folder / file for file in MODEL_FILES]


def _noise(copies: dict[str, Copy]) -> list[Input]:
    folders = (folder for copy in copies.values() for folder in copy.folders)
    return [Input("noise", folder) for folder in dict.fromkeys(folders)]


class Graph:
    """The jobs of a project, and which of them makes each result."""

    def __init__(self, project: Project) -> None:
        self.project, self._paths = project, project.paths
        self.jobs = {job.id: job for job in self._all()}
        self.makers = {path: job for job in self.jobs.values() for path in job.outputs}

    def declared_inputs(self, job: Job) -> list[Path]:
        """The results of other jobs that it reads."""
        paths = (own.path for own in job.inputs)
        every = (file for path in paths for file in (path, *model_files(path), path.parent))
        return [path for path in dict.fromkeys(every) if path in self.makers]

    def needs(self, job: Job) -> list[Job]:
        makers = (self.makers[path] for path in self.declared_inputs(job))
        return list({own.id: own for own in makers}.values())

    def upstream(self, jobs: Iterable[Job]) -> set[str]:
        """The ids of these jobs, and of all that must run before them."""
        found, pending = set[str](), list(jobs)
        while pending:
            if (job := pending.pop()).id not in found:
                found.add(job.id)
                pending += [*self.needs(job), *(self.makers[path] for path in job.after)]
        return found

    def _all(self) -> Iterator[Job]:
        project, paths = self.project, self._paths
        for corpus in project.config.corpora:
            yield from corpus_jobs(project, corpus)
        for name in project.hub_models:
            yield Job("fetch", (name,), [paths.fetched(name)])
        for codec, name in project.codecs.items():
            # A codec on the hub is downloaded by this job itself.
            source = project.codec_of(name)
            inputs = [] if project.references.is_on_hub(source) else model_input(project, source)
            yield Job("codec", (codec,), [paths.codec(codec)], inputs)
        for store in project.stores.values():
            yield from self._of_store(store)
        for tokens, name in project.tokenizers.items():
            inputs = results(*project.manifests(name, "train"))
            inputs += model_input(project, project.inherits_tokens(name))
            if lexicon := project.experiments[name].tokens.lexicon:
                inputs.append(Input("file", lexicon))
            yield Job("tokens", (tokens,), [paths.tokenizer(tokens)], inputs)
        for index, name in project.indexes.items():
            tokenizer = paths.tokenizer(project.tokens_name(name))
            inputs = results(*project.markers(name, "train", "valid"), tokenizer)
            inputs += _noise(project.drawn_copies(name))
            yield Job("filter", (index,), [paths.index(index)], inputs)
        yield from search_jobs(project)
        scored = []
        for name in project.experiments:
            yield from self._of_model(name)
            for split in project.scored_splits(name):
                yield from self._of_split(name, split)
                scored += [paths.scores(name, split), paths.decoded(name, split)]
        checked = list(map(paths.checked, project.config.corpora))
        for name, own in project.config.corpora.items():
            checked += [paths.minutes(name)] * (own.format == "recordings")
            checked += [paths.audit_summary(name)] * bool(own.audit)
        summaries = (
            paths.split_summary(name, split)
            for name, corpus in project.config.corpora.items()
            for split in corpus.all_splits
        )
        yield Job(
            "report",
            (),
            [paths.report],
            results(*checked, *summaries, *scored),
            {"corpora": list(project.config.corpora), "experiments": list(project.experiments)},
            watched=[paths.report],
            rule="write_report",
        )

    def _of_store(self, store: Store) -> Iterator[Job]:
        inputs = results(self._paths.manifest(store.corpus, store.split))
        inputs += _noise(store.copies)
        kind = rule = "features"
        if isinstance(store.features, Codes):
            kind = rule = "codes"
            inputs += results(self._paths.codec(store.features.codec))
        elif list(store.copies) != [ORIGINAL]:
            rule = "augmented_copies"
        for shard, marker in zip(store.shards, store.markers, strict=True):
            archives = store.archives(shard).values()
            yield Job(
                kind,
                (*store.name, shard),
                [marker],
                inputs,
                undeclared=[
                    path for own in archives for path in (own.arrays, own.cuts, own.summary)
                ],
                watched=[own.summary for own in archives],  # other jobs share the archives
                rule=rule,
            )

    def _of_model(self, name: str) -> Iterator[Job]:
        project, paths = self.project, self._paths
        own, outputs = project.experiments[name], model_files(paths.model(name))
        trained_on = [paths.model(name) / TRAINED_ON]
        if not own.is_trained:
            named = {"text.language": own.text.language} if own.text.language else {}
            yield Job(
                "copy_model",
                (name,),
                outputs,
                model_input(project, own.pretrained),
                named,
                undeclared=trained_on,
            )
            return
        prepared = [
            paths.index(project.index_name(name)),
            paths.tokenizer(project.tokens_name(name)),
        ]
        if own.family.needs_codec:
            prepared.append(paths.codec(project.codec_name(name)))
        data = results(*prepared, *project.markers(name, "train", "valid"))
        for stage in own.trainings:
            yield Job(
                "train",
                (name, stage),
                [paths.run(name, stage).finished],
                data + model_input(project, own.start_of(stage)),
                project.run_settings(name, stage) | runs.length_of(own.train_of(stage)),
                rule=f"train_{training_name(name, stage)}",
            )
        finished = (paths.run(name, stage).finished for stage in own.trainings)
        trains = [own.train_of(stage) for stage in own.trainings]
        averaged: dict[str, Any] = {
            "average": [train.average for train in trains],
            "length": [runs.length_of(train) for train in trains],  # an early stop picks the best
        }
        if set(margins := [train.best_margin for train in trains]) != {None}:
            averaged["best_margin"] = margins
        inputs = results(*finished, *prepared)
        for stage in own.trainings:  # its frozen weights are in no checkpoint
            inputs += model_input(project, own.start_of(stage)) * own.train_of(stage).may_freeze
        yield Job("average", (name,), outputs, inputs, averaged, undeclared=trained_on)

    def _of_split(self, name: str, split: str) -> Iterator[Job]:
        project, paths = self.project, self._paths
        own = project.experiments[name]
        is_stored = own.family.decodes_stored_features
        data = project.markers(name, split) if is_stored else project.manifests(name, split)
        data += project.manifests(name, split) * is_stored
        data += project.prints(name, split)
        if project.decodes_by_saved_search(name):
            data.append(SearchPaths(paths.model(name)).settings)
        unused = {key for key in _OPTIONAL_DECODE if not getattr(own.decode, key, None)}
        unused |= {"hotword_boost"} if "hotwords" in unused else set()
        settings = {
            "version": VERSIONS["decode"],
            "decode": own.decode.model_dump(mode="json", exclude=unused),
            "text": own.text.model_dump(mode="json", exclude_defaults=True),
        }
        yield Job(
            "decode",
            (name, split),
            [paths.decoded(name, split), paths.speed(name, split)],
            [
                Input("model", paths.model(name)),
                *results(*data),
                *model_input(project, own.recognizer),
            ],
            settings,
            # Its language may be told from any of a corpus's splits.
            after=[
                paths.manifest(corpus, other)
                for corpus in project.corpora_with(name, split)
                for other in project.config.corpora[corpus].all_splits
            ],
        )
        summaries = (paths.split_summary(c, split) for c in project.corpora_with(name, split))
        trained_on = project.manifests(name, "train") if own.recognizer and own.is_trained else []
        yield Job(
            "score",
            (name, split),
            [paths.scores(name, split), paths.hypotheses(name, split)],
            results(paths.decoded(name, split), *summaries, *trained_on),
        )
