"""Where every result lives. Rules pass wildcards for the names; jobs pass real ones."""

import os
from dataclasses import dataclass
from pathlib import Path

from voxloom.util import hashing

MODEL_FILES = ("model.safetensors", "model.yaml", "tokens.txt")  # every saved model has these
OPTIONAL_MODEL_FILES = (
    *("tokenizer.model", "front_end.json", "text.json", "speakers.json", "codec.json"),
    *("tokenizer.json", "critic.safetensors", "codec", "selection.json"),
)
ORIGIN = "origin.json"  # in a model: what it was made from, for its model card
SELECTION = "selection.json"  # in a fine-tuned model: how it was chosen among the blends
TRAINED_ON = "trained_on.safetensors"  # beside a model; a change here is no change of the model
PUBLISHED_WEIGHTS = (  # in the order that `transformers` prefers
    *("model.safetensors", "model-*-of-*.safetensors"),
    *("pytorch_model.bin", "pytorch_model-*-of-*.bin"),
)


def shard_names(count: int) -> list[str]:
    return [f"{index + 1}-of-{count}" for index in range(count)]


def shard_of(recording: str, shards: list[str]) -> str:
    """By a hash of the recording, so an edited row disturbs one shard and a file is in one."""
    return shards[hashing.number("shard", recording) % len(shards)]


def corrections_file(corpus: str) -> Path:
    """It is the user's, so it lies beside the config."""
    return Path("corrections", f"{corpus}.tsv")


def adapter_name(language: str) -> str:
    """The file with MMS's weights for one language."""
    return f"adapter.{language}.safetensors"


def is_published(folder: Path) -> bool:
    """Whether this model's folder is in the format of `transformers`, and not in Voxloom's."""
    return (folder / "config.json").is_file() and not (folder / "model.yaml").exists()


def published_weights(folder: Path) -> list[Path]:
    """The files that `transformers` takes the weights from."""
    matches = (sorted(folder.glob(pattern)) for pattern in PUBLISHED_WEIGHTS)
    return next(filter(None, matches), [])


@dataclass(frozen=True)
class Paths:
    """The paths under a project's `output`."""

    output: Path

    def settings(self, key: str) -> Path:
        return self.output / "settings" / f"{key}.json"

    def record(self, *names: str) -> Path:
        """What a job's results were made from."""
        return self.output / "settings" / "records" / f"{'/'.join(names)}.jsonl.gz"

    @property
    def location(self) -> Path:
        return self.output / "settings" / "records" / "location.json"

    def tracked(self, tracker: str) -> Path:
        """What has been sent to it."""
        return self.output / "settings" / "tracked" / f"{tracker}.json"

    def log(self, job: str, *names: str) -> Path:
        return self.output / "logs" / job / f"{'/'.join(names) or job}.log"

    @property
    def failures(self) -> Path:
        return self.output / "logs" / "failures"

    @property
    def progress(self) -> Path:
        """Where this process's jobs report their progress."""
        return self.output / "logs" / "progress" / str(os.getpid())

    @property
    def report(self) -> Path:
        """The latest, of whichever config."""
        return self.output / "report.html"

    def report_of(self, config: str) -> Path:
        return self.output / "reports" / f"{config}.html"

    def manifest(self, corpus: str, split: str) -> Path:
        return self.output / "corpora" / corpus / f"{split}.jsonl.gz"

    def rejected(self, corpus: str) -> Path:
        return self.output / "corpora" / corpus / "rejected.tsv"

    def warnings(self, corpus: str) -> Path:
        return self.output / "corpora" / corpus / "warnings.tsv"

    def suspects(self, corpus: str) -> Path:
        return self.output / "corpora" / corpus / "suspects.tsv"

    def duplicates(self, corpus: str) -> Path:
        return self.output / "corpora" / corpus / "duplicates.tsv"

    def split_history(self, corpus: str, key: str) -> Path:
        """The split of every row that the corpus has had, under one `holdout` setting."""
        return self.output / "settings" / "splits" / corpus / f"{key}.safetensors"

    def left_out(self, corpus: str) -> Path:
        return self.output / "corpora" / corpus / "left_out.tsv"

    def prepared(self, *names: str) -> Path:
        return self.output.joinpath("prepared", *names)

    def imported(self, corpus: str, source: str) -> Path:
        return self.prepared(corpus, "imported", f"{source}.cuts.jsonl.gz")

    def rejected_rows(self, corpus: str, source: str) -> Path:
        return self.prepared(corpus, "imported", f"{source}.rejected.jsonl.gz")

    def import_warnings(self, corpus: str, source: str) -> Path:
        return self.prepared(corpus, "imported", f"{source}.warnings.jsonl.gz")

    def imported_fingerprints(self, corpus: str, source: str) -> Path:
        return self.prepared(corpus, "imported", f"{source}.fingerprints.safetensors")

    def unpacked(self, corpus: str, source: str) -> Path:
        """Audio that had no file of its own."""
        return self.prepared(corpus, "imported", f"{source}.audio")

    def downloaded(self, corpus: str) -> Path:
        return self.prepared(corpus, "downloaded.json")

    def import_summary(self, corpus: str, source: str) -> Path:
        return self.prepared(corpus, "imported", f"{source}.summary.json")

    def files_read(self, corpus: str, source: str, shard: str = "") -> Path:
        if shard:
            return self.prepared(corpus, "segments", source, f"{shard}.sources.json")
        return self.prepared(corpus, "imported", f"{source}.sources.json")

    def segments(self, corpus: str, source: str, shard: str) -> Path:
        return self.prepared(corpus, "segments", source, f"{shard}.jsonl.gz")

    def segment_cache(self, corpus: str, source: str) -> Path:
        """The cache of models' outputs for a split's recordings."""
        return self.prepared(corpus, "segments", source, "heard")

    def minutes(self, corpus: str) -> Path:
        return self.prepared(corpus, "segments", "minutes.json")

    def audit_transcripts(self, corpus: str, source: str, shard: str) -> Path:
        return self.prepared(corpus, "audit", source, f"{shard}.jsonl.gz")

    def audit_parts(self, corpus: str, source: str, shard: str) -> Path:
        return self.prepared(corpus, "audit", source, f"{shard}.parts")

    def labels(self, corpus: str, shard: str) -> Path:
        """A model's text for the rows of one shard that have none."""
        return self.prepared(corpus, "labels", "train", f"{shard}.jsonl.gz")

    def label_parts(self, corpus: str, shard: str) -> Path:
        return self.prepared(corpus, "labels", "train", f"{shard}.parts")

    def labels_table(self, corpus: str) -> Path:
        return self.suspects(corpus).with_name("labels.tsv")

    def kept_labels(self, corpus: str) -> Path:
        return self.prepared(corpus, "labels", "kept.jsonl.gz")

    def utterances(self, corpus: str) -> Path:
        return self.suspects(corpus).with_name("utterances.tsv")

    def orphaned(self, corpus: str) -> Path:
        return self.suspects(corpus).with_name("orphaned.tsv")

    def corrected(self, corpus: str) -> Path:
        """A folder with the imported cuts and their fingerprints, after the user's corrections."""
        return self.prepared(corpus, "corrected")

    def applied(self, corpus: str) -> Path:
        return self.corrected(corpus) / "applied.json"

    def quality(self, corpus: str, shard: str) -> Path:
        return self.prepared(corpus, "quality", f"{shard}.jsonl.gz")

    def quality_cache(self, corpus: str, shard: str) -> Path:
        return self.prepared(corpus, "quality", "cache", f"{shard}.jsonl.gz")

    def kept_out(self, corpus: str) -> Path:
        """The suspects that are removed from train."""
        return self.prepared(corpus, "audit", "kept_out.json")

    def audit_summary(self, corpus: str) -> Path:
        return self.prepared(corpus, "audit", "summary.json")

    def split_summary(self, corpus: str, split: str) -> Path:
        return self.prepared(corpus, "splits", f"{split}.json")

    def drawn(self, corpus: str) -> Path:
        """The split of each row that was imported as train."""
        return self.prepared(corpus, "drawn.safetensors")

    def fingerprints(self, corpus: str, split: str) -> Path:
        """The fingerprints of a manifest's cuts."""
        return self.prepared(corpus, "splits", f"{split}.fingerprints.safetensors")

    def checked(self, corpus: str) -> Path:
        return self.prepared(corpus, "checked.json")

    def marker(self, corpus: str, features: str, split: str, copies: str, shard: str) -> Path:
        return self.prepared(corpus, features, split, "jobs", copies, f"{shard}.json")

    def archive(self, corpus: str, features: str, split: str, copy: str, shard: str) -> "Archive":
        return Archive(self.prepared(corpus, features, split, copy, shard))

    @staticmethod
    def corpus_of(prepared: Path) -> str:
        """The corpus of a prepared file, whose path starts from the output."""
        return prepared.parts[1]

    def tokenizer(self, tokens: str) -> Path:
        return self.prepared("+tokens", tokens)  # no corpus can have this name

    def index(self, index: str) -> Path:
        return self.prepared("+indexes", index)

    def punctuation(self, key: str, split: str, shard: str) -> Path:
        """A starting model's transcripts of the utterances that lack capitals or punctuation."""
        return self.prepared("+punctuation", key, split, f"{shard}.jsonl.gz")

    def punctuation_parts(self, key: str, split: str, shard: str) -> Path:
        return self.prepared("+punctuation", key, split, f"{shard}.parts")

    def decoding_cache(self, owner: str) -> Path:
        """What a starting model, or an experiment's candidates, gave for each utterance."""
        return self.prepared("+decoded", owner)

    def layer_cache(self, start: str) -> Path:
        """The outputs of a starting model's frozen layers."""
        return self.prepared("+layers", start)

    def codec(self, codec: str) -> Path:
        return self.prepared("+codecs", codec)

    def language_model(self, key: str) -> Path:
        return self.prepared("+lms", key)

    def judge_cache(self, model: str) -> Path:
        """The cache of the ASR judge's transcripts of the real recordings."""
        return self.prepared("+heard", model)

    def fetched(self, model: str) -> Path:
        return self.prepared("+models", model)

    def revision(self, model: str) -> Path:
        """The commit that a model on the hub is pinned to."""
        return self.output / "settings" / "revisions" / f"{model}.json"

    def experiment(self, name: str) -> Path:
        return self.output / "experiments" / name

    def run(self, name: str, stage: str = "") -> "RunPaths":
        return RunPaths(self.experiment(name), stage)

    def model(self, name: str) -> Path:
        return self.experiment(name) / "model"

    def decoded(self, name: str, split: str) -> Path:
        return self.experiment(name) / "decoded" / f"{split}.jsonl.gz"

    def speed(self, name: str, split: str) -> Path:
        return self.experiment(name) / "eval" / "speed" / f"{split}.json"

    def audio(self, name: str, split: str) -> Path:
        return self.experiment(name) / "eval" / "audio" / split

    def scores(self, name: str, split: str) -> Path:
        return self.experiment(name) / "eval" / f"{split}.json"

    def deployed(self, name: str, runtime: str) -> Path:
        return self.experiment(name) / "deploy" / runtime

    def deployed_scores(self, name: str, runtime: str) -> Path:
        return self.deployed(name, runtime) / "scores.json"

    def hypotheses(self, name: str, split: str) -> Path:
        return self.experiment(name) / "eval" / f"{split}.tsv"


class SearchPaths:
    """What a saved recogniser searches with. A change here is no change of the model itself."""

    def __init__(self, model: Path) -> None:
        self.folder = folder = model / "search"
        self.settings, self.hotwords = folder / "decode.json", folder / "hotwords.txt"
        self.ngrams, self.arpa = folder / "lm.safetensors", folder / "lm.arpa"
        self.trained_on = folder / TRAINED_ON  # the language model's


class Archive:
    """The feature files of one augmented copy of one shard."""

    def __init__(self, stem: Path) -> None:
        self.arrays = stem.with_suffix(".h5")
        self.cuts = stem.with_suffix(".jsonl.gz")
        self.summary = stem.with_suffix(".json")  # written last, so the others are complete

    def exists(self) -> bool:
        return all(path.exists() for path in (self.arrays, self.cuts, self.summary))


class RunPaths:
    """One training's files. Snakemake deletes declared outputs, so only `finished` is one."""

    def __init__(self, experiment: Path, stage: str = "") -> None:
        self.experiment, self.stage = experiment, stage
        self.folder = folder = experiment / stage
        self.checkpoints = experiment / "checkpoints" / stage
        self.finished = self.checkpoints / "finished.json"
        self.identity = self.checkpoints / "run.json"
        self.spec = self.checkpoints / "blueprint"
        self.metrics = folder / "metrics.jsonl"
        self.tensorboard = folder / "tensorboard"
        self.samples = folder / "samples"
        self.log = folder / "train.log"
        self.stderr = folder / "stderr.log"
        self.trained_on = folder / TRAINED_ON  # all its data so far, though some may be gone
        self.verdict = folder / "watchdog.json"
        self.dropped = folder / "dropped.json"
        self.pace = folder / "speed" / "pace.json"
        self.failed = folder / "failed"
        self.set_aside = folder / "set-aside"
        self.live = folder / ".live"  # messages between the current attempt's processes
        self.lock = folder / ".lock"
        self.ending = self.live / "ending.json"
        self.stop = self.live / "stop"
        self.settings = self.live / "settings.json"  # a copy of those that it runs with

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08d}.safetensors"

    def saved_steps(self) -> list[int]:
        names = (path.stem[5:] for path in self.checkpoints.glob("step-*.safetensors"))
        return sorted(int(name) for name in names if name.isdigit())
