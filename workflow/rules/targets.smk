"""The targets. Each names all results up to its stage, so that a deleted one is made again."""

from voxloom.workflow.targets import aliases


rule manifests:
    """Every corpus, as Lhotse cuts for each split."""
    input:
        session.results("manifests"),


rule prepare:
    """All that training reads: features, tokenizers and indexes."""
    input:
        session.results("prepare"),


rule train:
    """Every experiment's saved model."""
    input:
        session.results("train"),


rule evaluate:
    """Every experiment's scores."""
    input:
        session.results("evaluate"),


rule report:
    """Everything, and the report."""
    input:
        session.results("report"),


# A rule named after a path makes that path a target, without Snakemake owning (and deleting) it.
for alias, results in aliases(project).items():

    rule:
        name:
            alias
        input:
            results,
