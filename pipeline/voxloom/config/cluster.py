"""A site's node types, and the resources that a job asks of them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from voxloom.config.base import Name, Settings
from voxloom.util.errors import VoxloomError, did_you_mean

Work = Literal["prepare", "features", "codes", "train", "decode"]
PROFILE = Path("profiles/slurm/cluster.yaml")
Resources = dict[str, Any]


class NodeType(Settings):
    """One kind of Slurm node: its partition, hardware, time limit and price."""

    partition: str
    """The Slurm partition."""
    gpu_model: Annotated[str, StringConstraints(pattern=r"^[\w.-]+$")] | None = None
    """The GPU's type, as `sinfo -o %G` shows it. Leave it out to take any."""
    gpus: NonNegativeInt = 0
    """GPUs in one node."""
    cpus: PositiveInt
    """Cores in one node."""
    memory_gb: PositiveFloat
    """Memory that jobs can have in one node."""
    time_limit_hours: PositiveFloat
    """The longest job that the partition takes. A job asks for less if its work needs less."""
    price_per_hour: NonNegativeFloat = 0.0
    """What one node costs. The training log gives the job's share."""
    constraint: str | None = None
    """Slurm's `--constraint`, where that is how the site tells GPUs apart."""

    @property
    def longest_minutes(self) -> int:
        return max(1, round(self.time_limit_hours * 60))

    def spread(self, devices: int) -> tuple[int, int]:
        """Nodes, and devices on each. Slurm gives every node of a job the same number of GPUs."""
        per_node = self.gpus or self.cpus
        nodes = -(-devices // per_node)
        if devices % nodes:
            raise VoxloomError(
                f"`devices: {devices}` cannot be spread evenly over {nodes} nodes of {per_node}. "
                f"Use {devices // nodes * nodes} or {-(-devices // nodes) * nodes}."
            )
        return nodes, devices // nodes

    def request(self, cpus: int, gpus: int = 0, nodes: int = 1) -> Resources:
        """The executor plugin's resources for a job with this much on each node."""
        resources: Resources = {
            "slurm_partition": self.partition,
            "cpus_per_task": min(cpus, self.cpus),
        }
        if self.constraint:
            resources["constraint"] = self.constraint
        if gpus and self.gpus:
            model = f"{self.gpu_model}:" if self.gpu_model else ""
            if "-" in model:  # which the plugin's `gres` does not take
                resources["slurm_extra"] = f"--gpus-per-node={model}{gpus}"
            else:
                # `gres` is for each node, where the plugin's `gpu` is a total. One task takes all.
                resources |= {"gres": f"gpu:{model}{gpus}", "tasks_per_gpu": 0}
        if nodes > 1:
            resources |= {"nodes": nodes, "tasks": nodes, "mpi": "srun"}  # only `mpi` jobs may srun
        return resources

    def memory_mb(self, first_mb: int, doublings: int) -> int:
        return int(min(first_mb * 2**doublings, self.memory_gb * 1000))


class Placement(Settings):
    """Which node type runs each kind of work."""

    prepare: Name
    """Manifests, tokens, filtering, averaging and scoring."""
    train: Name
    """Training."""
    decode: Name
    """Decoding, and cutting or auditing with a model, on one GPU if the node type has any."""
    features: Name | None = None
    """Augmentation and features, on one GPU if there is any. The default is `prepare`'s."""
    codes: Name | None = None
    """Codec tokens, on one GPU. The default is the `decode` node type."""


class Cluster(Settings):
    """A Slurm cluster: its node types, and the work that is sent to each."""

    nodes: dict[Name, NodeType]
    """The site's node types, by any name."""
    rules: Placement
    """The node type for each kind of work."""

    @model_validator(mode="after")
    def _known_nodes(self) -> Self:
        for work, name in self.rules:
            if name and name not in self.nodes:
                hint = did_you_mean(name, self.nodes)
                raise ValueError(f'sends {work} to "{name}", which is not a node type. {hint}')
        return self

    def node_for(self, work: Work, name: str | None = None) -> NodeType:
        default = self.rules.decode if work == "codes" else self.rules.prepare
        name = name or getattr(self.rules, work) or default
        if name not in self.nodes:
            hint = did_you_mean(name, self.nodes)
            raise VoxloomError(f"`node: {name}` is not a node type. {hint}")
        return self.nodes[name]
