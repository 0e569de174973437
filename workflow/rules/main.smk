"""Voxloom's workflow, which a project's Snakefile includes.

A rule is paths, resources and one command. The command reads a frozen copy of the config, so it can
be pasted, and means the same tomorrow.

`inputs_of(JOB, name=pattern, ...)` gives the results that the job reads, under those names. The
config decides which they are: a pattern may stand for no file, and a wildcard that is not in the
rule's output stands for many, such as every shard. Your own files (tables, audio, saved models) are
not listed. Voxloom compares their content, and tells Snakemake which jobs are due.
"""

import re

from voxloom.workflow.session import Session

session = Session(workflow)
project, requests, inputs_of = session.project, session.requests, session.inputs_of

RESULTS = project.paths.output
# A model that the config names: another experiment's, or one from the hub.
ANY_MODEL = [RESULTS / "experiments/{other}/model/{file}", RESULTS / "prepared/+models/{hub_model}"]


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    **dict.fromkeys(
        ["corpus", "split", "features", "copies", "shard", "tokens", "codec", "index"], r"\w[\w.-]*"
    ),
    # Another config's experiment in the same results is only a folder.
    experiment=one_of(project.experiments),


onstart:
    session.start()


onsuccess:
    session.succeed()


onerror:
    session.fail()


include: "targets.smk"
include: "manifests.smk"
include: "cleaning.smk"
include: "prepare.smk"
include: "train.smk"
include: "search.smk"
include: "evaluate.smk"
