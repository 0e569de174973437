"""After any edits, the results are those of a fresh run, and nothing was lost on the way."""

import gzip
import random
import re
import shutil

import pytest
import soundfile

from support.small_project import (
    RATE,
    SmallProject,
    announced,
    clip,
    keeping_time,
    small,
    trained_from,
)
from support.workspace import jobs
from voxloom.config.base import merged
from voxloom.util.files import remove

SEEDS, ROUNDS = range(200), 3
IN_CI = (0, 49, 56)  # the last two reach a renamed run, and a twin that was not asked for
SETTINGS = [
    *({"train": {"lr": lr}} for lr in (0.001, 0.003)),
    *({"train": {"steps": steps}} for steps in (2, 4, 6)),
    *({"train": {"average": average}} for average in (1, 2)),
    *({"decode": {"method": method}} for method in ("greedy", "beam")),
    *({"augment": copies} for copies in ([], [{"speed": 0.9}], [{"noise": "noise"}])),
    *({"model": model} for model in ("ctc", "transducer")),
    *({"tokens": {"type": kind}} for kind in ("bpe", "char")),
    {"filter": {"max_chars_per_second": 6}},
    {"text": {"case": "keep"}},
    {"train": {"log_every": 1}},
]
DELETED = [
    *("corpora/digits/*.gz", "corpora", "prepared", "prepared/+tokens", "prepared/+indexes"),
    *("prepared/digits/fbank*/*/*/*.h5", "prepared/digits/imported/*", "settings"),
    *("settings/records/*", "experiments/*/model", "experiments/*/decoded", "experiments/*/eval/*"),
    *("experiments/*/checkpoints", "experiments/*/checkpoints/finished.json"),
]


class Editor:
    """Each `edit_` method is something that a user does between two runs."""

    def __init__(self, project, seed):
        self.project, self.draw, self.names = project, random.Random(seed), iter(range(99))
        self.own_files = {}

    def edit(self):
        name = self.draw.choice(
            [name for name in dir(self) if name.startswith("edit_")] + 3 * ["edit_setting"]
        )
        return name, getattr(self, name)()

    @property
    def experiments(self):
        return self.project.config["experiments"]

    def from_scratch(self):
        return self.draw.choice(
            [n for n, settings in self.experiments.items() if "pretrained" not in settings]
        )

    def split(self):
        return self.draw.choice(["train", "train", "valid", "test"])

    def edit_text(self):
        rows = self.project.rows(split := self.split())
        row = self.draw.choice(rows)
        row[1] = self.draw.choice(["one", "Two", "six"]) + row[1][3:]
        with keeping_time(self.project.folder / "data" / f"{split}.csv"):
            self.project.write_rows(split, rows)
        return split

    def edit_rows(self):
        rows, name = self.project.rows(split := self.split()), f"train-1{next(self.names):02d}"
        soundfile.write(self.project.folder / "data" / "audio" / f"{name}.wav", clip(name), RATE)
        self.project.write_rows(
            split, [*rows[self.draw.randrange(2) :], [f"audio/{name}.wav", "nine"]]
        )
        return split

    def edit_audio(self):
        audio, _ = self.draw.choice(self.project.rows(self.split()))
        with keeping_time(self.project.folder / "data" / audio) as path:
            soundfile.write(path, clip(f"train-2{next(self.names):02d}"), RATE)
        return audio

    def edit_noise(self):
        with keeping_time(self.project.folder / "noise" / "hum.wav"):
            self.project.write_noise(self.draw.randrange(3))

    def edit_times(self):
        for path in self.project.folder.glob(self.draw.choice(["data/**/*", "results/**/*"])):
            path.touch()

    def edit_setting(self):
        name, change = self.from_scratch(), self.draw.choice(SETTINGS)
        self.experiments[name] = merged(self.experiments[name], change)
        return name, change

    def edit_seed_or_shards(self):
        if self.draw.random() < 0.5:
            self.project.config["seed"] = self.draw.randrange(2)
        else:
            self.project.config["corpora"]["digits"]["shards"] = self.draw.randint(1, 2)

    def edit_add_experiment(self):
        source = self.from_scratch()
        started = {"pretrained": source, "corpus": "digits", "decode": {"method": "greedy"}}
        kinds = [
            merged(self.experiments[source], {"decode": {"method": "beam", "beam": 2}}),
            started | {"train": False},
            started | {"train": small()["train"]},
        ]
        added = {f"added{next(self.names)}": self.draw.choice(kinds)}
        pair = self.draw.sample([self.experiments, added], 2)
        self.project.config["experiments"] = pair[0] | pair[1]
        return added

    def edit_rename(self):
        old, new = self.draw.choice(list(self.experiments)), f"renamed{next(self.names)}"
        self.experiments[new] = self.experiments.pop(old)
        for settings in self.experiments.values():
            if settings.get("pretrained") == old:
                settings["pretrained"] = new
        return old, new

    def edit_move(self):
        self.project.move(self.project.folder.with_name(f"moved {next(self.names)}"))

    def edit_forget_snakemake(self):
        remove(self.project.folder / ".snakemake")

    def edit_delete_result(self):
        found = sorted(self.project.results.glob(self.draw.choice(DELETED)))
        if path := found and self.draw.choice(found):
            remove(path)
            return path

    def edit_clean(self):
        self.project.snakemake_command()  # writes the config
        before = self.kept()
        self.project.voxloom("clean", "--delete")
        assert self.kept() == before

    def edit_own_file(self):
        places = ["model/onnx", "model", "eval", "checkpoints", "../../prepared/raw"]
        folder = (
            self.project.results / "experiments" / self.from_scratch() / self.draw.choice(places)
        )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"mine{next(self.names)}.txt").write_text("a user's own")

    def kept(self):
        """All that no run may make vanish."""
        mine = {path.name for path in self.project.results.rglob("mine*.txt")}
        return mine | self.project.checkpoints()


def results_of(project):
    """What a user takes away."""
    found, root = {}, str(project.folder).encode()
    for path in project.results.glob("corpora/digits/*"):
        content = path.read_bytes()
        found[path.name] = (gzip.decompress(content) if path.suffix == ".gz" else content).replace(
            root, b""
        )
    for name in project.config["experiments"]:
        folder = project.results / "experiments" / name
        for path in (*folder.glob("model/*.*"), *folder.glob("eval/*.*")):
            # A model also remembers the rows of valid that were there when it trained.
            if not path.name.startswith(("mine", "trained_on")):
                found[str(path.relative_to(project.results))] = path.read_bytes()
    return found


def check_announcement(line, first_step):
    """`first_step` is where the training really went on from, or None if it took no step."""
    outcomes = []
    for part in line.split("If what it trains on turns out the same"):
        if resumed := re.search(r"resumes at step (\d+)", part):
            outcomes += [int(resumed[1]), None]  # a run that is at its last step takes no more
        else:
            outcomes.append(0 if re.search("starts (at|from) step 0", part) else None)
    assert first_step in outcomes, line


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    made = SmallProject.create(tmp_path_factory.mktemp("edits") / "start")
    made.config["experiments"]["asr"]["augment"] = [{"noise": "noise"}]
    made.snakemake("evaluate")
    return made


@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=getattr(pytest.mark, "long" if n in IN_CI else "slow")) for n in SEEDS],
)
def test_random_edits_end_as_a_fresh_run_does(start, tmp_path, seed):
    project = start.copied(tmp_path / "edited")
    editor = Editor(project, seed)
    for _ in range(ROUNDS):
        for _ in range(editor.draw.randint(1, 3)):
            print(editor.edit())
        target = editor.draw.choice(["evaluate", "evaluate", "train", "prepare"])
        before = editor.kept()
        dry, real = project.snakemake("-n", target), project.snakemake(target)
        print(target, announced(real), jobs(real))
        assert (jobs(dry), announced(dry)) == (jobs(real), announced(real))
        for name in project.config["experiments"]:
            check_announcement(announced(real).get(name, ""), trained_from(real, name))
        assert editor.kept() >= before
    project.snakemake("evaluate")
    assert "Nothing to be done" in project.snakemake("-n", "evaluate")

    fresh = project.copied(tmp_path / "fresh")
    for folder in "results", ".snakemake":
        shutil.rmtree(fresh.folder / folder)
    fresh.snakemake("evaluate")
    ours, theirs = results_of(project), results_of(fresh)
    assert len(theirs) > 10
    assert [name for name in ours | theirs if ours.get(name) != theirs.get(name)] == []
