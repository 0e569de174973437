"""`voxloom doctor`: is this machine fit?"""

from dataclasses import asdict
from pathlib import Path

from voxloom.config.cluster import Cluster
from voxloom.launch import checks, machine
from voxloom.project.schema import Config
from voxloom.util.files import Record


def examine(config: Config | None, cluster: Cluster | None) -> Record:
    from voxloom.launch import probes  # with torch, which a faulty config need not wait for

    processes = max(2, len(machine.list_gpus()))
    torchaudio_fault, bandwidth = probes.torchaudio_fault(), probes.all_reduce(processes)
    facts = machine.look(config.output if config else Path())
    experiments = config.experiments.values() if config else ()
    trainings = [each.train_of(stage) for each in experiments for stage in each.trainings]
    findings = [
        *checks.quick_findings(facts, trainings),
        *([] if facts.gpus else [checks.compiler(facts)]),  # a login node, perhaps
        checks.devices(facts, max((train.devices for train in trainings), default=1)),
        checks.torchaudio(torchaudio_fault),
        checks.all_reduce(bandwidth, processes, len(facts.gpus) > 1),
    ]
    if cluster and (listing := machine.sinfo()):
        findings += checks.slurm(cluster, listing)
    else:
        lack = "sinfo does not answer here" if cluster else "there is no profile here"
        findings.append(checks.Finding("slurm", "ok", f"not checked: {lack}"))
    return {
        "ok": all(finding.level != "error" for finding in findings),
        "machine": asdict(facts),
        "findings": [finding._asdict() for finding in findings],
    }


def format_findings(result: Record) -> str:
    facts = result["machine"]
    lines = [", ".join(f"{name} {version}" for name, version in facts["versions"].items())]
    architectures = " ".join(facts["architectures"])
    lines.append(f"torch {facts['torch']}, CUDA {facts['cuda']}: {architectures}")
    lines += [f"{gpu['name']}, {gpu['memory_gb']:.0f} GB" for gpu in facts["gpus"]]
    lines.append("")
    for finding in result["findings"]:
        lines.append(f"{finding['level']:8}{finding['check']}: {finding['found']}")
        lines += [f"{'':8}{finding['cure']}"] * bool(finding["cure"])
    return "\n".join(lines)
