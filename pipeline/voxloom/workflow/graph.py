"""Every job of a project: what it reads, what it writes, and the settings that shape it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from voxloom.config.data import Codes, Copy
from voxloom.config.feature_stores import ORIGINAL, Store
from voxloom.config.paths import MODEL_FILES, TRAINED_ON, SearchPaths
from voxloom.families.decode_settings import language_model_of
from voxloom.project import runs
from voxloom.project.project import VERSIONS, Project
from voxloom.workflow.corpus_jobs import corpus_jobs
from voxloom.workflow.fingerprints import Input
from voxloom.workflow.job import Job, model_input, results

_OPTIONAL_DECODE = "lm", "hotwords", "segment", "prompt"  # older records lack them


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
        paths = (read.path for read in job.inputs)
        every = (file for path in paths for file in (path, *model_files(path), path.parent))
        return [path for path in dict.fromkeys(every) if path in self.makers]

    def needs(self, job: Job) -> list[Job]:
        makers = (self.makers[path] for path in self.declared_inputs(job))
        return list({maker.id: maker for maker in makers}.values())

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
        for name in project.config.corpora:
            yield from corpus_jobs(project, name)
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
        for (key, split), (name, source) in project.punctuations.items():
            inputs = results(paths.manifest(source, split))
            inputs += model_input(project, project.experiments[name].start)
            for shard, output in project.punctuation_files(name, source, split).items():
                yield Job("punctuate", (key, split, shard), [output], inputs)
        for index, name in project.indexes.items():
            tokenizer = paths.tokenizer(project.tokens_name(name))
            inputs = results(*project.markers(name, "train", "valid"), tokenizer)
            inputs += _noise(project.on_the_fly_copies(name))
            for split in "train", "valid":
                for source in project.corpora_with(name, split):
                    inputs += results(*project.punctuation_files(name, source, split).values())
            yield Job("filter", (index,), [paths.index(index)], inputs)
        yield from _of_searches(project)
        scored = []
        for name in project.experiments:
            yield from self._of_model(name)
            for split in project.scored_splits(name):
                yield from self._of_split(name, split)
                scored += [paths.scores(name, split), paths.decoded(name, split)]
            for job in self._of_runtimes(name):
                yield job
                scored += job.outputs
        corpora, summaries = project.config.corpora, []
        checked = list(map(paths.checked, corpora))
        for name, corpus in corpora.items():
            checked.append(paths.utterances(name))
            checked += [paths.minutes(name)] * (corpus.format == "recordings")
            checked += [paths.audit_summary(name)] * bool(corpus.audit)
            summaries += [paths.split_summary(name, split) for split in corpus.all_splits]
        inputs, page = results(*checked, *summaries, *scored), [paths.report]
        listed = {"corpora": list(corpora), "experiments": list(project.experiments)}
        yield Job("report", (), page, inputs, listed, watched=page, rule="write_report")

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
            names, archives = (*store.name, shard), store.archives(shard).values()
            parts = ((archive.arrays, archive.cuts, archive.summary) for archive in archives)
            files = [path for group in parts for path in group]
            watched = [archive.summary for archive in archives]  # other jobs share the archives
            yield Job(kind, names, [marker], inputs, undeclared=files, watched=watched, rule=rule)

    def _of_model(self, name: str) -> Iterator[Job]:
        project, paths = self.project, self._paths
        experiment, outputs = project.experiments[name], model_files(paths.model(name))
        trained_on = [paths.model(name) / TRAINED_ON]
        if not experiment.is_trained:
            named = {"text.language": experiment.text.language} if experiment.text.language else {}
            inputs = model_input(project, experiment.pretrained)
            yield Job("copy_model", (name,), outputs, inputs, named, undeclared=trained_on)
            return
        tokenizer = paths.tokenizer(project.tokens_name(name))
        prepared = [paths.index(project.index_name(name)), tokenizer]
        if experiment.family.needs_codec:
            prepared.append(paths.codec(project.codec_name(name)))
        data = results(*prepared, *project.markers(name, "train", "valid"))
        frozen = [
            Input("model", project.references.folder(model.reference))
            for model in experiment.family_models
            if model.in_training
        ]
        for stage in experiment.trainings:
            yield Job(
                "train",
                (name, stage),
                [paths.run(name, stage).finished],
                data + model_input(project, experiment.start_of(stage)) + frozen,
                project.run_settings(name, stage) | runs.length_of(experiment.train_of(stage)),
                rule=f"train_{training_name(name, stage)}",
            )
        finished = (paths.run(name, stage).finished for stage in experiment.trainings)
        trains = [experiment.train_of(stage) for stage in experiment.trainings]
        averaged: dict[str, Any] = {
            "average": [train.average for train in trains],
            "length": [runs.length_of(train) for train in trains],  # an early stop picks the best
        }
        if set(margins := [train.best_margin for train in trains]) != {None}:
            averaged["best_margin"] = margins
        inputs = results(*finished, *prepared)
        rule, after, is_blended = "average", [], experiment.blends != (1,)
        for stage in experiment.trainings:  # its frozen weights are in no checkpoint
            if experiment.train_of(stage).may_freeze or is_blended:
                inputs += model_input(project, experiment.start_of(stage))
        if is_blended:
            averaged["blends"] = experiment.blends
        if sampling := experiment.own_sampling:
            averaged["decode"] = sampling
        if experiment.is_judged:
            inputs += model_input(project, experiment.recognizer)
        if project.selects(name):
            rule, after = "select_model", self._all_manifests(name, "valid")
            averaged["valid_seconds"] = trains[0].valid_seconds
            inputs += results(*project.manifests(name, "valid"))
            inputs += results(*project.fingerprints(name, "valid"))
        yield Job("average", (name,), outputs, inputs, averaged, after, trained_on, rule=rule)

    def _of_runtimes(self, name: str) -> Iterator[Job]:
        project, paths = self.project, self._paths
        for runtime in dict.fromkeys(project.experiments[name].deploy):
            split = project.deployed_split(name)
            read = [paths.decoded(name, split), paths.scores(name, split)]
            read += [SearchPaths(paths.model(name)).settings] * project.saves_search(name)
            inputs = [
                Input("model", paths.model(name)),
                *results(*read, *project.manifests(name, split)),
                *model_input(project, project.experiments[name].recognizer),
            ]
            yield Job("deploy", (name, runtime), [paths.deployed_scores(name, runtime)], inputs)

    def _all_manifests(self, name: str, split: str) -> list[Path]:
        """A corpus's language may be told from any of its splits."""
        return [
            self._paths.manifest(corpus, other)
            for corpus in self.project.corpora_with(name, split)
            for other in self.project.config.corpora[corpus].all_splits
        ]

    def _of_split(self, name: str, split: str) -> Iterator[Job]:
        project, paths = self.project, self._paths
        experiment = project.experiments[name]
        folder_of = project.references.folder
        data = project.manifests(name, split) + project.fingerprints(name, split)
        if project.decodes_by_saved_search(name):
            data.append(SearchPaths(paths.model(name)).settings)
        unused = {key for key in _OPTIONAL_DECODE if not getattr(experiment.decode, key, None)}
        unused |= {"hotword_boost"} if "hotwords" in unused else set()
        settings = {
            "version": VERSIONS["decode"],
            "decode": experiment.decode.model_dump(mode="json", exclude=unused),
            "text": experiment.text.model_dump(mode="json", exclude_defaults=True),
        }
        if sampling := experiment.own_sampling:
            settings["sampling"] = sampling
        inputs = [Input("model", paths.model(name)), *results(*data)]
        inputs += [Input("model", folder_of(model.reference)) for model in experiment.family_models]
        inputs += model_input(project, experiment.start)
        inputs += model_input(project, experiment.recognizer)
        manifests = self._all_manifests(name, split)
        outputs = [paths.decoded(name, split), paths.speed(name, split)]
        yield Job("decode", (name, split), outputs, inputs, settings, after=manifests)
        summaries = (paths.split_summary(c, split) for c in project.corpora_with(name, split))
        inputs = results(paths.decoded(name, split), *summaries)
        if experiment.recognizer and experiment.is_trained:
            inputs += results(*project.manifests(name, "train"))
        outputs = [paths.scores(name, split), paths.hypotheses(name, split)]
        yield Job("score", (name, split), outputs, inputs)


def _of_searches(project: Project) -> Iterator[Job]:
    """Language models, and the search that is saved with each recogniser."""
    for key, name in project.language_models.items():
        lm = language_model_of(project.experiments[name].decode)
        assert lm
        inputs = [Input("file", path) for path in ([lm.arpa] if lm.arpa else lm.text)]
        inputs += [] if lm.arpa else results(*project.manifests(name, "train"))
        for split in project.scored_splits(name) if lm.text else ():
            inputs += results(*project.manifests(name, split))
        yield Job("language_model", (key,), [project.paths.language_model(key)], inputs)
    for name in filter(project.saves_search, project.experiments):
        yield _search(project, name)


def _search(project: Project, name: str) -> Job:
    experiment, paths, inputs = project.experiments[name], project.paths, list[Input]()
    settings = {"decode": experiment.decode.model_dump(mode="json")}
    if source := project.inherited_search(name):
        theirs = SearchPaths(project.references.folder(source))
        if project.references.experiment(source):
            inputs += results(theirs.settings)
        else:
            inputs += [Input("file", path) for path in (theirs.settings, theirs.hotwords)]
    if isinstance(hotwords := getattr(experiment.decode, "hotwords", None), Path):
        inputs.append(Input("file", hotwords))
    if language_model_of(experiment.decode):
        inputs += results(paths.language_model(project.language_model_name(name)))
        inputs += results(*project.fingerprints(name, "train"))
    if tunes := project.tunes_search(name):
        inputs += [Input("model", paths.model(name)), *results(*project.manifests(name, "valid"))]
        inputs += results(*project.fingerprints(name, "valid"))
        settings["text"] = experiment.text.model_dump(mode="json", exclude_defaults=True)
    outputs, rule = [SearchPaths(paths.model(name)).settings], "tune_search" if tunes else "search"
    return Job("search", (name,), outputs, inputs, settings, rule=rule)
