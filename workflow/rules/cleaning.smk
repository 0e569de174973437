"""Cutting long recordings into utterances, and auditing, labelling and correcting them.

These rules exist only where a corpus needs them, since a project may have its own of these names.
"""

CUT_BY_A_MODEL = [
    name
    for name, corpus in project.config.corpora.items()
    if corpus.segment.runs_a_model
]

if any(corpus.format == "recordings" for corpus in project.config.corpora.values()):

    rule segment:
        """Cut a shard of the recordings into utterances, which a model aligns or labels."""
        input:
            inputs_of(
                "segment {corpus} {split} {shard}",
                downloaded=RESULTS / "prepared/{corpus}/downloaded.json",
                models=ANY_MODEL,
            ),
        output:
            segments=RESULTS / "prepared/{corpus}/segments/{split}/{shard}.jsonl.gz",
        wildcard_constraints:
            corpus=one_of(CUT_BY_A_MODEL),
        log:
            RESULTS / "logs/segment/{corpus}/{split}/{shard}.log",
        threads: requests.threads("decode", 4)
        resources:
            **requests.resources("decode", 4, 16000),
        shell:
            "{session.voxloom} job segment {session.settings:q}"
            " {wildcards.corpus} {wildcards.split} {wildcards.shard}"
            " --threads {threads} --log {log:q}"

    rule join_cues:
        """Cut a shard of the recordings by the times in their transcripts, with no model."""
        input:
            inputs_of(
                "segment {corpus} {split} {shard}",
                downloaded=RESULTS / "prepared/{corpus}/downloaded.json",
            ),
        output:
            segments=RESULTS / "prepared/{corpus}/segments/{split}/{shard}.jsonl.gz",
        wildcard_constraints:
            corpus=one_of(project.config.corpora.keys() - CUT_BY_A_MODEL),
        log:
            RESULTS / "logs/segment/{corpus}/{split}/{shard}.log",
        threads: 1
        resources:
            **requests.resources("prepare", 1, 4000),
        shell:
            "{session.voxloom} job segment {session.settings:q}"
            " {wildcards.corpus} {wildcards.split} {wildcards.shard}"
            " --threads {threads} --log {log:q}"

    rule left_out:
        """List the audio and text that are in no utterance."""
        input:
            inputs_of(
                "left_out {corpus}",
                segments=RESULTS / "prepared/{corpus}/segments/{split}/{shard}.jsonl.gz",
            ),
        output:
            table=RESULTS / "corpora/{corpus}/left_out.tsv",
            minutes=RESULTS / "prepared/{corpus}/segments/minutes.json",
        log:
            RESULTS / "logs/left_out/{corpus}.log",
        localrule: True
        threads: 1
        resources:
            mem_mb=1000,
        shell:
            "{session.voxloom} job left_out {session.settings:q} {wildcards.corpus}"
            " --threads {threads} --log {log:q}"


if any(corpus.audit for corpus in project.config.corpora.values()):

    rule transcribe_shard:
        """Transcribe a shard of a split with the audit's model."""
        input:
            inputs_of(
                "transcribe_shard {corpus} {split} {shard}",
                cuts=RESULTS / "prepared/{corpus}/imported/{split}.cuts.jsonl.gz",
                model=ANY_MODEL,
                checked=RESULTS / "prepared/{corpus}/checked.json",
            ),
        output:
            transcripts=RESULTS / "prepared/{corpus}/audit/{split}/{shard}.jsonl.gz",
        log:
            RESULTS / "logs/transcribe_shard/{corpus}/{split}/{shard}.log",
        threads: requests.threads("decode", 4)
        resources:
            **requests.resources("decode", 4, 16000),
        shell:
            "{session.voxloom} job transcribe_shard {session.settings:q}"
            " {wildcards.corpus} {wildcards.split} {wildcards.shard}"
            " --threads {threads} --log {log:q}"

    rule audit:
        """List the utterances whose text is far from what the model transcribed."""
        input:
            inputs_of(
                "audit {corpus}",
                cuts=RESULTS / "prepared/{corpus}/imported/{split}.cuts.jsonl.gz",
                transcripts=RESULTS / "prepared/{corpus}/audit/{split}/{shard}.jsonl.gz",
                corrected=RESULTS / "prepared/{corpus}/corrected",
                splits=RESULTS / "prepared/{corpus}/drawn.safetensors",
            ),
        output:
            suspects=RESULTS / "corpora/{corpus}/suspects.tsv",
            kept_out=RESULTS / "prepared/{corpus}/audit/kept_out.json",
            summary=RESULTS / "prepared/{corpus}/audit/summary.json",
        log:
            RESULTS / "logs/audit/{corpus}.log",
        threads: 1
        resources:
            **requests.resources("prepare", 1, 8000),
        shell:
            "{session.voxloom} job audit {session.settings:q} {wildcards.corpus}"
            " --threads {threads} --log {log:q}"


if any(corpus.label for corpus in project.config.corpora.values()):

    rule label:
        """Transcribe the rows of one shard of train that have no text."""
        input:
            inputs_of(
                "label {corpus} {shard}",
                cuts=RESULTS / "prepared/{corpus}/imported/train.cuts.jsonl.gz",
                model=ANY_MODEL,
                checked=RESULTS / "prepared/{corpus}/checked.json",
            ),
        output:
            labels=RESULTS / "prepared/{corpus}/labels/train/{shard}.jsonl.gz",
        log:
            RESULTS / "logs/label/{corpus}/{shard}.log",
        threads: requests.threads("decode", 4)
        resources:
            **requests.resources("decode", 4, 16000),
        shell:
            "{session.voxloom} job label {session.settings:q} {wildcards.corpus} {wildcards.shard}"
            " --threads {threads} --log {log:q}"

    rule keep_labels:
        """Choose the labels that are reliable enough to train on."""
        input:
            inputs_of(
                "keep_labels {corpus}",
                cuts=RESULTS / "prepared/{corpus}/imported/train.cuts.jsonl.gz",
                labels=RESULTS / "prepared/{corpus}/labels/train/{shard}.jsonl.gz",
                corrected=RESULTS / "prepared/{corpus}/corrected",
                splits=RESULTS / "prepared/{corpus}/drawn.safetensors",
            ),
        output:
            table=RESULTS / "corpora/{corpus}/labels.tsv",
            kept=RESULTS / "prepared/{corpus}/labels/kept.jsonl.gz",
        log:
            RESULTS / "logs/keep_labels/{corpus}.log",
        threads: 1
        resources:
            **requests.resources("prepare", 1, 8000),
        shell:
            "{session.voxloom} job keep_labels {session.settings:q} {wildcards.corpus}"
            " --threads {threads} --log {log:q}"


if any(corpus.corrections for corpus in project.config.corpora.values()):

    rule apply_corrections:
        """Apply your corrections to the imported cuts, and list those that find no utterance."""
        input:
            inputs_of(
                "correct {corpus}",
                cuts=RESULTS / "prepared/{corpus}/imported/{split}.cuts.jsonl.gz",
                fingerprints=RESULTS / "prepared/{corpus}/imported/{split}.fingerprints.safetensors",
                segments=RESULTS / "prepared/{corpus}/segments/{split}/{shard}.jsonl.gz",
                labels=RESULTS / "prepared/{corpus}/labels/train/{shard}.jsonl.gz",
                checked=RESULTS / "prepared/{corpus}/checked.json",
            ),
        output:
            cuts=directory(RESULTS / "prepared/{corpus}/corrected"),
            orphaned=RESULTS / "corpora/{corpus}/orphaned.tsv",
        log:
            RESULTS / "logs/correct/{corpus}.log",
        threads: 1
        resources:
            **requests.resources("prepare", 1, 4000),
        shell:
            "{session.voxloom} job correct {session.settings:q} {wildcards.corpus}"
            " --threads {threads} --log {log:q}"


if any(corpus.quality_limits for corpus in project.config.corpora.values()):

    rule measure_quality:
        """Give each utterance in a shard of train a predicted MOS, its bandwidth and its clipping."""
        input:
            inputs_of(
                "quality {corpus} {shard}",
                cuts=RESULTS / "prepared/{corpus}/imported/train.cuts.jsonl.gz",
                corrected=RESULTS / "prepared/{corpus}/corrected",
                checked=RESULTS / "prepared/{corpus}/checked.json",
            ),
        output:
            scores=RESULTS / "prepared/{corpus}/quality/{shard}.jsonl.gz",
        log:
            RESULTS / "logs/quality/{corpus}/{shard}.log",
        threads: requests.threads("prepare", 8)
        resources:
            **requests.resources("prepare", 8, 4000),
        shell:
            "{session.voxloom} job quality {session.settings:q} {wildcards.corpus} {wildcards.shard}"
            " --threads {threads} --log {log:q}"
