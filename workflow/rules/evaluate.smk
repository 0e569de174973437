"""Decoding, scores and the report."""


rule decode:
    """Run the model and its start on a split. A recogniser transcribes any generated audio."""
    input:
        inputs_of(
            "decode {experiment} {split}",
            model=RESULTS / "experiments/{experiment}/model/{file}",
            search=RESULTS / "experiments/{experiment}/model/search/decode.json",
            cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
            fingerprints=RESULTS / "prepared/{corpus}/splits/{split}.fingerprints.safetensors",
            start_and_other_models=ANY_MODEL,
            other_splits=RESULTS / "corpora/{corpus}/{other_split}.jsonl.gz",
        ),
    output:
        decoded=RESULTS / "experiments/{experiment}/decoded/{split}.jsonl.gz",
        speed=RESULTS / "experiments/{experiment}/eval/speed/{split}.json",
    log:
        RESULTS / "logs/decode/{experiment}/{split}.log",
    threads: requests.decode_threads
    resources:
        **requests.with_model("decode", 8000),
    shell:
        "{session.voxloom} job decode {session.settings:q}"
        " {wildcards.experiment} {wildcards.split}"
        " --threads {threads} --log {log:q}"


rule score:
    """Compute the error rates of a split, and any scores of generated audio."""
    input:
        inputs_of(
            "score {experiment} {split}",
            decoded=RESULTS / "experiments/{experiment}/decoded/{split}.jsonl.gz",
            summaries=RESULTS / "prepared/{corpus}/splits/{split}.json",
            train_cuts=RESULTS / "corpora/{corpus}/train.jsonl.gz",
        ),
    output:
        scores=RESULTS / "experiments/{experiment}/eval/{split}.json",
        hypotheses=RESULTS / "experiments/{experiment}/eval/{split}.tsv",
    log:
        RESULTS / "logs/score/{experiment}/{split}.log",
    threads: 1
    resources:
        **requests.resources("prepare", 1, 2000),
    shell:
        "{session.voxloom} job score {session.settings:q} {wildcards.experiment} {wildcards.split}"
        " --threads {threads} --log {log:q}"


rule deploy:
    """Export the model for a runtime, and score it there. The export lies beside its scores."""
    input:
        inputs_of(
            "deploy {experiment} {runtime}",
            model=RESULTS / "experiments/{experiment}/model/{file}",
            search=RESULTS / "experiments/{experiment}/model/search/decode.json",
            cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
            decoded=RESULTS / "experiments/{experiment}/decoded/{split}.jsonl.gz",
            scores=RESULTS / "experiments/{experiment}/eval/{split}.json",
        ),
    output:
        scores=RESULTS / "experiments/{experiment}/deploy/{runtime}/scores.json",
    log:
        RESULTS / "logs/deploy/{experiment}/{runtime}.log",
    threads: 1
    resources:
        **requests.with_model("prepare", 8000),
    shell:
        "{session.voxloom} job deploy {session.settings:q}"
        " {wildcards.experiment} {wildcards.runtime}"
        " --threads {threads} --log {log:q}"


rule write_report:
    """Write one page on all corpora and experiments."""
    input:
        inputs_of(
            "report",
            scores=RESULTS / "experiments/{experiment}/eval/{split}.json",
            decoded=RESULTS / "experiments/{experiment}/decoded/{split}.jsonl.gz",
            deployed=RESULTS / "experiments/{experiment}/deploy/{runtime}/scores.json",
            summaries=RESULTS / "prepared/{corpus}/splits/{split}.json",
            utterances=RESULTS / "corpora/{corpus}/utterances.tsv",
            minutes=RESULTS / "prepared/{corpus}/segments/minutes.json",
            audits=RESULTS / "prepared/{corpus}/audit/summary.json",
            checked=RESULTS / "prepared/{corpus}/checked.json",
        ),
    output:
        page=RESULTS / "report.html",
    log:
        RESULTS / "logs/report/report.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        "{session.voxloom} job report {session.settings:q} --threads {threads} --log {log:q}"
