"""Language models, and the search settings that are saved with a recogniser."""

TUNED = set(filter(project.tunes_search, project.experiments))


rule language_model:
    """Build an n-gram model from text, without the sentences of valid and test, or read one."""
    input:
        inputs_of(
            "language_model {lm}",
            cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
        ),
    output:
        lm=directory(RESULTS / "prepared/+lms/{lm}"),
    wildcard_constraints:
        lm=one_of(project.language_models),
    log:
        RESULTS / "logs/language_model/{lm}.log",
    threads: 1
    resources:
        **requests.resources("prepare", 1, 8000),
    shell:
        "{session.voxloom} job language_model {session.settings:q} {wildcards.lm}"
        " --threads {threads} --log {log:q}"


rule search:
    """Save the search settings, hotwords and language model beside the model."""
    input:
        inputs_of(
            "search {experiment}",
            lm=RESULTS / "prepared/+lms/{lm}",
            fingerprints=RESULTS / "prepared/{corpus}/splits/train.fingerprints.safetensors",
            inherited=RESULTS / "experiments/{other}/model/search/decode.json",
        ),
    output:
        settings=RESULTS / "experiments/{experiment}/model/search/decode.json",
    wildcard_constraints:
        experiment=one_of(set(filter(project.saves_search, project.experiments)) - TUNED),
    log:
        RESULTS / "logs/search/{experiment}.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        "{session.voxloom} job search {session.settings:q} {wildcards.experiment}"
        " --threads {threads} --log {log:q}"


rule tune_search:
    """Tune the language model's weights on valid, and save them as `search` does."""
    input:
        inputs_of(
            "search {experiment}",
            model=RESULTS / "experiments/{experiment}/model/{file}",
            cuts=RESULTS / "corpora/{corpus}/valid.jsonl.gz",
            lm=RESULTS / "prepared/+lms/{lm}",
            fingerprints=RESULTS / "prepared/{corpus}/splits/{split}.fingerprints.safetensors",
        ),
    output:
        settings=RESULTS / "experiments/{experiment}/model/search/decode.json",
    wildcard_constraints:
        experiment=one_of(TUNED),
    log:
        RESULTS / "logs/search/{experiment}.log",
    threads: requests.decode_threads
    resources:
        **requests.with_model("decode", 8000),
    shell:
        "{session.voxloom} job search {session.settings:q} {wildcards.experiment}"
        " --threads {threads} --log {log:q}"
