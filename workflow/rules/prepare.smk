"""From manifests to what training reads. A wildcard here holds a hash of the settings."""


# The output is a marker file. The archives, prepared/{corpus}/{features}/{split}/{copy}/{shard}.h5,
# are not declared, because jobs share them: one more augmented copy is a job that makes only that.
rule features:
    """Compute the features of one shard of a split."""
    input:
        inputs_of(
            "features {corpus} {features} {split} {copies} {shard}",
            cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
        ),
    output:
        marker=RESULTS / "prepared/{corpus}/{features}/{split}/jobs/{copies}/{shard}.json",
    wildcard_constraints:
        features=r"(?!codes-)[\w-]+",
        copies="original",
    log:
        RESULTS / "logs/features/{corpus}/{features}/{split}/{copies}/{shard}.log",
    threads: requests.threads("features", 8)
    resources:
        **requests.resources("features", 8, 4000),
    shell:
        "{session.voxloom} job features {session.settings:q} {wildcards.corpus}"
        " {wildcards.features} {wildcards.split} {wildcards.copies} {wildcards.shard}"
        " --threads {threads} --log {log:q}"


# The same, for the copies that `augment` lists.
use rule features as augmented_copies with:
    wildcard_constraints:
        features=r"(?!codes-)[\w-]+",
        copies=r"\d+copies-\w+",


rule fetch:
    """Download a model from the hub. It is local, because compute nodes are often offline."""
    input:
        inputs_of("fetch {hub_model}"),
    output:
        model=directory(RESULTS / "prepared/+models/{hub_model}"),
    wildcard_constraints:
        hub_model=one_of(project.hub_models),
    log:
        RESULTS / "logs/fetch/{hub_model}.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=2000,
    shell:
        "{session.voxloom} job fetch {session.settings:q} {wildcards.hub_model}"
        " --threads {threads} --log {log:q}"


rule codec:
    """Copy or download the codec whose tokens a model is trained on."""
    input:
        inputs_of(
            "codec {codec}",
            model=RESULTS / "experiments/{experiment}/model/{file}",
        ),
    output:
        codec=directory(RESULTS / "prepared/+codecs/{codec}"),
    log:
        RESULTS / "logs/codec/{codec}.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=2000,
    shell:
        "{session.voxloom} job codec {session.settings:q} {wildcards.codec}"
        " --threads {threads} --log {log:q}"


rule codes:
    """Encode one shard of a split as codec tokens. The output is a marker, as for `features`."""
    input:
        inputs_of(
            "codes {corpus} {features} {split} {copies} {shard}",
            cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
            codec=RESULTS / "prepared/+codecs/{codec}",
        ),
    output:
        marker=RESULTS / "prepared/{corpus}/{features}/{split}/jobs/{copies}/{shard}.json",
    wildcard_constraints:
        features=r"codes-\w+",
    log:
        RESULTS / "logs/codes/{corpus}/{features}/{split}/{copies}/{shard}.log",
    threads: requests.threads("codes", 4)
    resources:
        **requests.resources("codes", 4, 12000),
    shell:
        "{session.voxloom} job codes {session.settings:q} {wildcards.corpus}"
        " {wildcards.features} {wildcards.split} {wildcards.copies} {wildcards.shard}"
        " --threads {threads} --log {log:q}"


rule tokens:
    """Train a tokenizer on the training text, or take that of the starting model."""
    input:
        inputs_of(
            "tokens {tokens}",
            cuts=RESULTS / "corpora/{corpus}/train.jsonl.gz",
            start=ANY_MODEL,
        ),
    output:
        tokenizer=directory(RESULTS / "prepared/+tokens/{tokens}"),
    log:
        RESULTS / "logs/tokens/{tokens}.log",
    threads: 1
    resources:
        **requests.resources("prepare", 1, 8000),
    shell:
        "{session.voxloom} job tokens {session.settings:q} {wildcards.tokens}"
        " --threads {threads} --log {log:q}"


# It exists only where it is needed, since a project may have its own rule of this name.
if project.punctuations:

    rule punctuate:
        """Transcribe the utterances that lack capitals or punctuation, with the starting model."""
        input:
            inputs_of(
                "punctuate {key} {split} {shard}",
                cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
                start=ANY_MODEL,
            ),
        output:
            transcripts=RESULTS / "prepared/+punctuation/{key}/{split}/{shard}.jsonl.gz",
        wildcard_constraints:
            key=r"\w[\w.-]*",
        log:
            RESULTS / "logs/punctuate/{key}/{split}/{shard}.log",
        threads: requests.threads("decode", 4)
        resources:
            **requests.resources("decode", 4, 16000),
        shell:
            "{session.voxloom} job punctuate {session.settings:q}"
            " {wildcards.key} {wildcards.split} {wildcards.shard}"
            " --threads {threads} --log {log:q}"


rule filter:
    """Index the utterances of train and valid that the model can learn from."""
    input:
        inputs_of(
            "filter {index}",
            features=RESULTS / "prepared/{corpus}/{features}/{split}/jobs/{copies}/{shard}.json",
            tokenizer=RESULTS / "prepared/+tokens/{tokens}",
            punctuation=RESULTS / "prepared/+punctuation/{key}/{split}/{shard}.jsonl.gz",
        ),
    output:
        utterances=directory(RESULTS / "prepared/+indexes/{index}"),
    log:
        RESULTS / "logs/filter/{index}.log",
    threads: 1
    resources:
        **requests.resources("prepare", 1, 4000),
    shell:
        "{session.voxloom} job filter {session.settings:q} {wildcards.index}"
        " --threads {threads} --log {log:q}"
