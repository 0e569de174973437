rule decode:
    input:
        targets.model_files(paths.model("{experiment}")),
        lambda w: targets.to_decode(project, w.experiment, w.split),
    output:
        paths.decoded("{experiment}", "{split}"),
        paths.speed("{experiment}", "{split}"),
    params:
        key=lambda w: project.decode_key(w.experiment, w.split),
    log:
        paths.log("decode", "{experiment}", "{split}"),
    threads: 1
    resources:
        **requests.resources("decode", 1, 8000),
    shell:
        session.command("decode", "{wildcards.experiment} {wildcards.split}")


rule score:
    input:
        paths.decoded("{experiment}", "{split}"),
        lambda w: [
            paths.split_summary(corpus, w.split)
            for corpus in project.corpora_with(w.experiment, w.split)
        ],
    output:
        paths.scores("{experiment}", "{split}"),
        paths.hypotheses("{experiment}", "{split}"),
    log:
        paths.log("score", "{experiment}", "{split}"),
    threads: 1
    resources:
        **requests.resources("prepare", 1, 2000),
    shell:
        session.command("score", "{wildcards.experiment} {wildcards.split}")


rule write_report:
    input:
        targets.evaluated(project),
    output:
        paths.report,
    params:
        key=[list(project.config.corpora), list(project.experiments)],
    log:
        paths.log("report"),
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        session.command("report")
