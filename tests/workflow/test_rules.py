"""The paths that the rules spell out are those of the job graph, for a config with every rule."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from support import published
from support.workspace import ROOT, Workspace, experiment
from voxloom.util.files import read_json
from voxloom.workflow.graph import Graph
from voxloom.workflow.job import job_id
from voxloom.workflow.rule_inputs import UNNAMED

DUMP_JOBS = """
import atexit, json

@atexit.register
def dump_jobs():
    jobs = {
        job.output[0]: {
            "rule": job.rule.name,
            "docstring": job.rule.docstring,
            "input": {name: list(paths) for name, paths in job.input.items()},
            "output": list(job.output),
            "log": list(job.log),
            "command": job.shellcmd,
        }
        for job in workflow.dag.jobs
        if job.output
    }
    Path("jobs.json").write_text(json.dumps(jobs))
"""
HUB = "some/recogniser"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    made = Workspace.create(tmp_path_factory.mktemp("rules"))
    urls = {"http://127.0.0.1/talks.zip": "md5:" + "0" * 32}  # a dry run downloads nothing
    talks = {
        "format": "recordings",
        "path": "talks",
        "download": urls,
        "shards": 2,
    }
    made.config["corpora"] |= {
        "clips": {"format": "table", "path": "sample/train.csv", "label": HUB, "quality": True},
        "plain": {"format": "table", "path": "sample/train.csv", "label": HUB, "quality": True},
        "talks": talks | {"segment": {"model": HUB}, "audit": {"model": "asr"}},
        "subtitled": talks | {"path": "subtitled"},
    }
    made.config["corpora"]["audited"] = made.config["corpora"]["talks"]
    (made.folder / "corrections").mkdir()
    for corpus in "clips", "talks":
        (made.folder / "corrections" / f"{corpus}.tsv").touch()
    lm = {"method": "beam", "lm": {"weight": 0.5, "word_bonus": 0, "letter_cost": 1}}
    voice = {"decode": {"recognizer": "asr"}}
    made.config["experiments"] = {
        "asr": experiment(decode={"method": "beam", "lm": {}}, deploy="sherpa-onnx"),
        "same": experiment(decode=lm),
        "tuned": experiment(pretrained="asr", corpus="talks", train={"freeze": ["encoder"]}),
        "blended": experiment(pretrained="asr", train={"blends": [0, 1]}),
        "chosen": experiment("valle", pretrained="valle", train={"blends": [0, 1]}),
        "published": {"pretrained": str(published.whisper(made.folder / "w")), "corpus": "digits"},
        "again": {"pretrained": "published", "corpus": "digits"},
        "copied": {"pretrained": "asr", "corpus": "subtitled", "train": False},
        "codec": experiment("codec", **voice),
        "valle": experiment("valle", codec="codec", **voice),
        "unjudged": experiment("valle", codec="codec", seed=1),
    }
    for name in "tuned", "blended", "chosen":
        del made.config["experiments"][name]["arch"]
    del made.config["experiments"]["chosen"]["codec"]
    with (made.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(DUMP_JOBS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        made.snakemake("-n")
    return made


@pytest.fixture(scope="module")
def graph(workspace):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workspace.folder)
        return Graph(workspace.project)


@pytest.fixture(scope="module")
def jobs(workspace, graph):
    """Each job of the graph, and what Snakemake made of its rule."""
    dumped = read_json(workspace.folder / "jobs.json")
    assert len(dumped) == len(graph.jobs)
    return [(graph.makers[workspace.folder / path], seen) for path, seen in dumped.items()]


def test_the_config_reaches_every_rule(jobs):
    text = "".join(path.read_text() for path in (ROOT / "workflow/rules").glob("*.smk"))
    targets = {"manifests", "prepare", "train", "evaluate", "report"}
    written = set(re.findall(r"(?:rule|as) (\w+)(?: with)?:", text)) - targets
    reached = {seen["rule"] for _, seen in jobs}
    assert {"train_asr", "reuse_same", "augmented_copies"} | written <= reached


def test_a_rule_makes_what_its_job_writes(workspace, graph, jobs):
    for job, seen in jobs:
        assert seen["rule"].replace("reuse_", "train_") == job.rule and seen["docstring"]
        assert [workspace.folder / path for path in seen["output"]] == job.outputs
        (log,) = map(Path, seen["log"])
        assert log.parts[:3] == ("results", "logs", job.kind)
        kind, _, *names = seen["command"].partition(" job ")[2].partition(" --")[0].split()
        assert job_id(kind, *names) == job.id


def test_a_rule_names_all_that_its_job_reads(workspace, graph, jobs):
    for job, seen in jobs:
        assert UNNAMED not in seen["input"], job.id
        named = {workspace.folder / path for paths in seen["input"].values() for path in paths}
        assert named >= {*graph.declared_inputs(job), *job.after}, job.id


def test_a_rule_names_nothing_that_no_job_reads(jobs):
    read = defaultdict(list)
    for job, seen in jobs:
        for name, paths in seen["input"].items():
            read["train" if job.kind == "train" else job.rule, name] += paths
    assert [key for key, paths in read.items() if not paths] == []
