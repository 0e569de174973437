"""Threads, memory, time, node types and retries for each job."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxloom.config.cluster import NodeType, Resources, Work
from voxloom.config.paths import Paths, RunPaths
from voxloom.config.train import CPUS_PER_DEVICE
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json
from voxloom.workflow import time_limits
from voxloom.workflow.graph import Graph
from voxloom.workflow.job import job_id

if TYPE_CHECKING:  # jobs import this module, and need no Snakemake
    from voxloom.workflow.snakemake_adapter import Snakemake

MEMORY_MB_PER_DEVICE = 12_000
MODEL_COPIES = 5  # of a large model's weights, while they are loaded, saved or averaged
RETRIES_WITHOUT_PROGRESS = 2


def unfit_note(paths: Paths, kind: str) -> Path:
    """A job of this kind writes it when its machine has a `doctor` error, which no retry cures."""
    return paths.failures / f"{kind}.unfit"


class TrainingRetries:
    """A training is retried for as long as its checkpoint advances, with more of what it lacked."""

    def __init__(self, run: RunPaths) -> None:
        self.run = run
        self.doublings = 0  # of the memory that it asks for
        self.minutes = 0  # that the present attempt asked for
        self.least_minutes = 0  # for the next attempt
        self._newest, self._stalled = run.saved_steps()[-1:], 0

    def record_failure(self) -> bool:
        """Returns whether to submit it again."""
        # With no ending, Slurm killed the supervisor too: for its memory, or at its time limit.
        outcome = read_json(self.run.ending)["outcome"] if self.run.ending.exists() else None
        self.run.ending.unlink(missing_ok=True)
        self.doublings += outcome in ("memory", None)
        if outcome in ("paused", None):
            self.least_minutes = 2 * self.minutes
        before, self._newest = self._newest, self.run.saved_steps()[-1:]
        self._stalled = self._stalled + 1 if self._newest == before else 0
        return outcome != "hopeless" and self._stalled <= RETRIES_WITHOUT_PROGRESS


class Requests:
    """What each job asks of the machine or of the cluster."""

    def __init__(self, graph: Graph, snakemake: "Snakemake") -> None:
        self._snakemake, self._graph, self._project = snakemake, graph, graph.project
        self._submits = snakemake.is_main  # the Snakemake inside a job must never retry
        self._cluster = graph.project.config.cluster
        self._jobs = {(job.rule, *job.names): job for job in graph.jobs.values()}
        self._retries: dict[str, TrainingRetries] = {}
        self.trainings = {
            (name, stage): self._training(name, stage)
            for name, experiment in graph.project.experiments.items()
            for stage in experiment.trainings
        }

    def threads(self, work: Work, wanted: int) -> int:
        return min(wanted, self._cluster.node_for(work).cpus) if self._cluster else wanted

    def should_retry(self, outputs: list[Path], rule_retries: int) -> bool | None:
        """After the job with these outputs has failed. None leaves it to the rule's `retries`."""
        if not (job := self._graph.makers.get(outputs[0]) if outputs else None):
            return None
        if job.kind != "train":
            return False if unfit_note(self._project.paths, job.kind).exists() else None
        # A training that is local, or whose rule the user has changed, has another number.
        if job.id in self._retries and rule_retries == RETRIES_WITHOUT_PROGRESS:
            return self._retries[job.id].record_failure()
        return None

    def resources(self, work: Work, threads: int, memory_mb: int) -> dict[str, Any]:
        """Each further attempt gets more memory and time, and the last one all the time."""
        if not self._cluster:
            return {"mem_mb": memory_mb}
        node = self._cluster.node_for(work)
        on_gpu = work != "prepare" and node.gpus > 0

        def minutes(wildcards: Any, attempt: int, rulename: str) -> int:
            job = self._jobs.get((rulename, *wildcards))  # a job's names are its wildcards
            # Nothing is known of the work of a user's own rule.
            if not job or not self._submits or attempt > self._snakemake.retries:
                return node.longest_minutes
            wanted = time_limits.of_job(self._project, job, on_gpu, attempt)
            return min(wanted, node.longest_minutes)

        return self._request(node, threads, int(on_gpu), 1) | {
            "mem_mb": lambda wildcards, attempt: node.memory_mb(memory_mb, attempt - 1),
            "runtime": minutes,
        }

    def decode_threads(self, wildcards: Any) -> int:
        family = self._project.experiments[wildcards.experiment].family
        return self.threads("decode", family.decode_threads)

    def with_model(self, work: Work, memory_mb: int) -> dict[str, Any]:
        """`resources`, for a job that holds the model of its `experiment`."""

        def memory(wildcards: Any, attempt: int) -> int:
            wanted = memory_mb + self._model_mb(wildcards.experiment)
            node = self._cluster and self._cluster.node_for(work)
            return node.memory_mb(wanted, attempt - 1) if node else wanted

        wanted = self.resources(work, 1, memory_mb) | {"mem_mb": memory}
        if self._cluster and work == "decode":
            wanted["cpus_per_task"] = self.decode_threads
        return wanted

    def _model_mb(self, name: str) -> int:
        experiment = self._project.experiments[name]
        return MODEL_COPIES * experiment.family.weights_mb(experiment.arch)

    def _request(self, node: NodeType, threads: int, gpus: int, nodes: int) -> Resources:
        """A rule's `slurm_extra` would replace the profile's, so the two are joined."""
        wanted = node.request(threads, gpus, nodes)
        usual = self._snakemake.default_resource("slurm_extra")
        if (ours := wanted.get("slurm_extra")) and usual:

            def joined(wildcards: Any, **known: Any) -> str:
                return f"{ours} {usual(wildcards, **known)}"

            wanted["slurm_extra"] = joined
        return wanted

    def _training(self, name: str, stage: str) -> dict[str, Any]:
        """The rule's `threads`, `retries` and `resources`."""
        train = self._project.experiments[name].train_of(stage)
        per_device = MEMORY_MB_PER_DEVICE + self._model_mb(name)
        if not self._cluster:
            threads, memory_mb = CPUS_PER_DEVICE * train.devices, per_device * train.devices
            return {"threads": threads, "retries": 0, "resources": {"mem_mb": memory_mb}}
        try:
            node = self._cluster.node_for("train", train.node)
            nodes, per_node = node.spread(train.devices)
        except VoxloomError as error:
            raise VoxloomError(f'Experiment "{name}": {error}') from None
        share = per_node / node.gpus if node.gpus else 1
        threads = max(1, min(CPUS_PER_DEVICE * per_node, int(share * node.cpus)))
        memory_mb = min(per_device * per_node, int(share * node.memory_gb * 1000))
        retries = TrainingRetries(self._project.paths.run(name, stage))
        self._retries[job_id("train", name, stage)] = retries

        def minutes(wildcards: Any) -> int:
            wanted = time_limits.of_training(self._project, name, stage, node.gpus > 0)
            retries.minutes = min(max(wanted, retries.least_minutes), node.longest_minutes)
            return retries.minutes

        resources = self._request(node, threads, per_node, nodes) | {
            "mem_mb": lambda wildcards, attempt: node.memory_mb(memory_mb, retries.doublings),
            "runtime": minutes if self._submits else node.longest_minutes,
        }
        rule_retries = RETRIES_WITHOUT_PROGRESS if self._submits else 0
        return {"threads": threads, "retries": rule_retries, "resources": resources}
