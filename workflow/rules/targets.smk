rule manifests:
    input:
        targets.manifests(project),


rule prepare:
    input:
        targets.prepared(project),


rule train:
    input:
        targets.trained(project),


rule evaluate:
    input:
        targets.evaluated(project),


rule report:
    input:
        rules.all.input,


# A rule named after a path makes that path a target, without Snakemake owning (and deleting) it.
for alias, results in targets.aliases(project).items():

    rule:
        name:
            alias
        input:
            results,
