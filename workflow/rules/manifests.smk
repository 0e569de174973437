"""From a corpus's files to a manifest for each split."""


rule download:
    """Download a corpus to its `path`. It is local, because compute nodes are often offline."""
    input:
        inputs_of("download {corpus}"),
    output:
        marker=RESULTS / "prepared/{corpus}/downloaded.json",
    log:
        RESULTS / "logs/download/{corpus}.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        "{session.voxloom} job download {session.settings:q} {wildcards.corpus}"
        " --threads {threads} --log {log:q}"


# A table that one of your own rules makes is an input too.
rule import_corpus:
    """Read the tables and audio of one split, as the corpus gives it, into cuts."""
    input:
        inputs_of(
            "import_corpus {corpus} {split}",
            downloaded=RESULTS / "prepared/{corpus}/downloaded.json",
            segments=RESULTS / "prepared/{corpus}/segments/{split}/{shard}.jsonl.gz",
        ),
    output:
        cuts=RESULTS / "prepared/{corpus}/imported/{split}.cuts.jsonl.gz",
        rejected=RESULTS / "prepared/{corpus}/imported/{split}.rejected.jsonl.gz",
        warnings=RESULTS / "prepared/{corpus}/imported/{split}.warnings.jsonl.gz",
        summary=RESULTS / "prepared/{corpus}/imported/{split}.summary.json",
        fingerprints=RESULTS / "prepared/{corpus}/imported/{split}.fingerprints.safetensors",
    log:
        RESULTS / "logs/import_corpus/{corpus}/{split}.log",
    threads: requests.threads("prepare", 8)
    resources:
        **requests.resources("prepare", 8, 4000),
    shell:
        "{session.voxloom} job import_corpus {session.settings:q}"
        " {wildcards.corpus} {wildcards.split}"
        " --threads {threads} --log {log:q}"


rule rejected:
    """List each row that the import left out, with its reason."""
    input:
        inputs_of(
            "rejected {corpus}",
            rejected=RESULTS / "prepared/{corpus}/imported/{source}.rejected.jsonl.gz",
        ),
    output:
        table=RESULTS / "corpora/{corpus}/rejected.tsv",
    log:
        RESULTS / "logs/rejected/{corpus}.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=500,
    shell:
        "{session.voxloom} job rejected {session.settings:q} {wildcards.corpus}"
        " --threads {threads} --log {log:q}"


rule check_corpus:
    """List the doubtful rows, and stop the run if too many were rejected."""
    input:
        inputs_of(
            "check_corpus {corpus}",
            cuts=RESULTS / "prepared/{corpus}/imported/{source}.cuts.jsonl.gz",
            rejected=RESULTS / "prepared/{corpus}/imported/{source}.rejected.jsonl.gz",
            warnings=RESULTS / "prepared/{corpus}/imported/{source}.warnings.jsonl.gz",
            summaries=RESULTS / "prepared/{corpus}/imported/{source}.summary.json",
            rejected_table=RESULTS / "corpora/{corpus}/rejected.tsv",
            left_out=RESULTS / "corpora/{corpus}/left_out.tsv",
        ),
    output:
        marker=RESULTS / "prepared/{corpus}/checked.json",
        warnings=RESULTS / "corpora/{corpus}/warnings.tsv",
    log:
        RESULTS / "logs/check_corpus/{corpus}.log",
    localrule: True
    retries: 0
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        "{session.voxloom} job check_corpus {session.settings:q} {wildcards.corpus}"
        " --threads {threads} --log {log:q}"


rule draw_splits:
    """Find duplicates, and hold out from train the splits that the corpus lacks."""
    input:
        inputs_of(
            "draw_splits {corpus}",
            cuts=RESULTS / "prepared/{corpus}/imported/train.cuts.jsonl.gz",
            fingerprints=RESULTS / "prepared/{corpus}/imported/train.fingerprints.safetensors",
            corrected=RESULTS / "prepared/{corpus}/corrected",
            checked=RESULTS / "prepared/{corpus}/checked.json",
        ),
    output:
        splits=RESULTS / "prepared/{corpus}/drawn.safetensors",
        duplicates=RESULTS / "corpora/{corpus}/duplicates.tsv",
    log:
        RESULTS / "logs/draw_splits/{corpus}.log",
    threads: 1
    resources:
        **requests.resources("prepare", 1, 4000),
    shell:
        "{session.voxloom} job draw_splits {session.settings:q} {wildcards.corpus}"
        " --threads {threads} --log {log:q}"


rule manifest:
    """Write one split's Lhotse cuts."""
    input:
        inputs_of(
            "manifest {corpus} {split}",
            cuts=RESULTS / "prepared/{corpus}/imported/{source}.cuts.jsonl.gz",
            rejected=RESULTS / "prepared/{corpus}/imported/{source}.rejected.jsonl.gz",
            fingerprints=RESULTS / "prepared/{corpus}/imported/{source}.fingerprints.safetensors",
            corrected=RESULTS / "prepared/{corpus}/corrected",
            splits=RESULTS / "prepared/{corpus}/drawn.safetensors",
            quality=RESULTS / "prepared/{corpus}/quality/{shard}.jsonl.gz",
            suspects=RESULTS / "prepared/{corpus}/audit/kept_out.json",
            labels=RESULTS / "prepared/{corpus}/labels/kept.jsonl.gz",
            checked=RESULTS / "prepared/{corpus}/checked.json",
        ),
    output:
        cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
        summary=RESULTS / "prepared/{corpus}/splits/{split}.json",
        fingerprints=RESULTS / "prepared/{corpus}/splits/{split}.fingerprints.safetensors",
    log:
        RESULTS / "logs/manifest/{corpus}/{split}.log",
    threads: 1
    resources:
        **requests.resources("prepare", 1, 2000),
    shell:
        "{session.voxloom} job manifest {session.settings:q} {wildcards.corpus} {wildcards.split}"
        " --threads {threads} --log {log:q}"


rule list_utterances:
    """List every utterance with its split, who wrote its text, and how it sounds."""
    input:
        inputs_of(
            "utterances {corpus}",
            cuts=RESULTS / "prepared/{corpus}/imported/{source}.cuts.jsonl.gz",
            corrected=RESULTS / "prepared/{corpus}/corrected",
            segments=RESULTS / "prepared/{corpus}/segments/{source}/{shard}.jsonl.gz",
            quality=RESULTS / "prepared/{corpus}/quality/{shard}.jsonl.gz",
            tables=RESULTS / "corpora/{corpus}/{table}.tsv",
            manifests=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
            summaries=RESULTS / "prepared/{corpus}/splits/{split}.json",
        ),
    output:
        table=RESULTS / "corpora/{corpus}/utterances.tsv",
    log:
        RESULTS / "logs/utterances/{corpus}.log",
    threads: requests.threads("prepare", 4)
    resources:
        **requests.resources("prepare", 4, 4000),
    shell:
        "{session.voxloom} job utterances {session.settings:q} {wildcards.corpus}"
        " --threads {threads} --log {log:q}"
