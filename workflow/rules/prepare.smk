# The output is a receipt. The archives are not declared, because jobs share them: one more
# augmented copy is a new job that makes only that copy.
rule features:
    input:
        paths.manifest("{corpus}", "{split}"),
    output:
        paths.receipt("{corpus}", "{features}", "{split}", "{copies}", "{shard}"),
    wildcard_constraints:
        copies="original",
    log:
        paths.log("features", "{corpus}", "{features}", "{split}", "{copies}", "{shard}"),
    threads: requests.threads("prepare", 8)
    resources:
        **requests.resources("prepare", 8, 4000),
    shell:
        session.command(
            "features",
            "{wildcards.corpus} {wildcards.features} {wildcards.split}",
            "{wildcards.copies} {wildcards.shard}",
        )


use rule features as augmented_copies with:
    wildcard_constraints:
        copies=r"\d+copies-\w+",


rule tokens:
    input:
        lambda w: [
            paths.manifest(corpus, "train")
            for corpus in project.experiments[project.tokenizers[w.tokens]].corpus
        ],
    output:
        directory(paths.tokenizer("{tokens}")),
    log:
        paths.log("tokens", "{tokens}"),
    threads: 1
    resources:
        **requests.resources("prepare", 1, 8000),
    shell:
        session.command("tokens", "{wildcards.tokens}")


rule filter:
    input:
        lambda w: project.receipts(project.indexes[w.index], "train", "valid"),
        lambda w: paths.tokenizer(project.tokens_name(project.indexes[w.index])),
    output:
        directory(paths.index("{index}")),
    params:
        key=lambda w: project.index_key(w.index),
    log:
        paths.log("filter", "{index}"),
    threads: 1
    resources:
        **requests.resources("prepare", 1, 4000),
    shell:
        session.command("filter", "{wildcards.index}")
