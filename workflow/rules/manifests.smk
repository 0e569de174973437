corpora = project.config.corpora


# Local, because compute nodes are often offline.
rule download:
    output:
        paths.downloaded("{corpus}"),
    params:
        key=lambda w: [str(corpora[w.corpus].path), *(own.url for own in corpora[w.corpus].downloads)],
    log:
        paths.log("download", "{corpus}"),
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        session.command("download", "{wildcards.corpus}")


rule import_corpus:
    input:
        lambda w: targets.to_import(project, w.corpus, w.split),
    output:
        paths.imported("{corpus}", "{split}"),
        paths.refused("{corpus}", "{split}"),
        paths.doubted("{corpus}", "{split}"),
        paths.import_summary("{corpus}", "{split}"),
    params:
        key=lambda w: project.import_key(w.corpus, w.split),
    log:
        paths.log("import_corpus", "{corpus}", "{split}"),
    threads: requests.threads("prepare", 8)
    resources:
        **requests.resources("prepare", 8, 4000),
    shell:
        session.command("import_corpus", "{wildcards.corpus} {wildcards.split}")


rule rejected:
    input:
        lambda w: [paths.refused(w.corpus, split) for split in corpora[w.corpus].sources],
    output:
        paths.rejected("{corpus}"),
    params:
        key=lambda w: list(corpora[w.corpus].sources),
    log:
        paths.log("rejected", "{corpus}"),
    localrule: True
    threads: 1
    resources:
        mem_mb=500,
    shell:
        session.command("rejected", "{wildcards.corpus}")


rule check_corpus:
    input:
        paths.rejected("{corpus}"),
        lambda w: [paths.import_summary(w.corpus, split) for split in corpora[w.corpus].sources],
        lambda w: [paths.imported(w.corpus, split) for split in corpora[w.corpus].sources],
        lambda w: [paths.doubted(w.corpus, split) for split in corpora[w.corpus].sources],
    output:
        paths.checked("{corpus}"),
        paths.warnings("{corpus}"),
    params:
        key=lambda w: [corpora[w.corpus].max_rejected, project.split_key(w.corpus, "train")],
    log:
        paths.log("check_corpus", "{corpus}"),
    localrule: True
    retries: 0
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        session.command("check_corpus", "{wildcards.corpus}")


rule manifest:
    input:
        lambda w: paths.imported(w.corpus, corpora[w.corpus].source_of(w.split)),
        lambda w: paths.refused(w.corpus, corpora[w.corpus].source_of(w.split)),
        # It must pass first, but an edit to another split's table is no change to this one.
        ancient(paths.checked("{corpus}")),
    output:
        paths.manifest("{corpus}", "{split}"),
        paths.split_summary("{corpus}", "{split}"),
    params:
        key=lambda w: project.split_key(w.corpus, w.split),
    log:
        paths.log("manifest", "{corpus}", "{split}"),
    threads: 1
    resources:
        **requests.resources("prepare", 1, 2000),
    shell:
        session.command("manifest", "{wildcards.corpus} {wildcards.split}")
