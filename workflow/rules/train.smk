"""Training, and saving each experiment's model."""

from voxloom.workflow.graph import training_name
from voxloom.workflow.job import job_id

# A rule for each training, because each has its own node count and its own retries.
for (name, stage), request in requests.trainings.items():
    # Linking another run's checkpoints needs no GPU, and so no place in a queue.
    is_reused = job_id("train", name, stage) in session.reused
    finished = RESULTS / f"experiments/{name}/checkpoints/{stage}/finished.json"

    rule:
        """Train, or resume. The checkpoints are not declared, or Snakemake would delete them."""
        name:
            ("reuse_" if is_reused else "train_") + training_name(name, stage)
        input:
            inputs_of(
                f"train {name} {stage}",
                utterances=RESULTS / "prepared/+indexes/{index}",
                features=RESULTS / "prepared/{corpus}/{features}/{split}/jobs/{copies}/{shard}.json",
                tokenizer=RESULTS / "prepared/+tokens/{tokens}",
                codec=RESULTS / "prepared/+codecs/{codec}",
                start_and_frozen_models=ANY_MODEL,
                same_training=RESULTS / f"experiments/{{other}}/checkpoints/{stage}/finished.json",
            ),
        output:
            marker=finished,
        params:
            # Through params, because `shell` is evaluated only after this loop has moved on.
            names=f"{name} {stage}".strip(),
        log:
            RESULTS / f"logs/train/{name}/{stage or 'train'}.log",
        localrule: is_reused
        retries: 0 if is_reused else request["retries"]
        threads: 1 if is_reused else request["threads"]
        resources:
            **({"mem_mb": 1000} if is_reused else request["resources"]),
        shell:
            "{session.voxloom} job train {session.settings:q} {params.names}"
            " --threads {threads} --log {log:q}"

    if is_reused:

        rule:
            name:
                "train_" + training_name(name, stage)
            input:
                finished,


SELECTED = list(filter(project.selects, project.trained))


rule average:
    """Save a trained model: its best checkpoint, or an average of several."""
    input:
        inputs_of(
            "average {experiment}",
            training=RESULTS / "experiments/{experiment}/checkpoints/finished.json",
            stages=RESULTS / "experiments/{experiment}/checkpoints/{stage}/finished.json",
            utterances=RESULTS / "prepared/+indexes/{index}",
            tokenizer=RESULTS / "prepared/+tokens/{tokens}",
            codec=RESULTS / "prepared/+codecs/{codec}",
            frozen_weights=ANY_MODEL,
        ),
    output:
        weights=RESULTS / "experiments/{experiment}/model/model.safetensors",
        spec=RESULTS / "experiments/{experiment}/model/model.yaml",
        tokens=RESULTS / "experiments/{experiment}/model/tokens.txt",
    wildcard_constraints:
        experiment=one_of(set(project.trained) - set(SELECTED)),
    log:
        RESULTS / "logs/average/{experiment}.log",
    threads: 1
    resources:
        **requests.with_model("prepare", 8000),
    shell:
        "{session.voxloom} job average {session.settings:q} {wildcards.experiment}"
        " --threads {threads} --log {log:q}"


if SELECTED:

    rule select_model:
        """Save a fine-tuned model: the best on valid of its start, its average and their blends."""
        input:
            inputs_of(
                "average {experiment}",
                training=RESULTS / "experiments/{experiment}/checkpoints/finished.json",
                stages=RESULTS / "experiments/{experiment}/checkpoints/{stage}/finished.json",
                utterances=RESULTS / "prepared/+indexes/{index}",
                tokenizer=RESULTS / "prepared/+tokens/{tokens}",
                codec=RESULTS / "prepared/+codecs/{codec}",
                start=ANY_MODEL,
                cuts=RESULTS / "corpora/{corpus}/{split}.jsonl.gz",
                fingerprints=RESULTS / "prepared/{corpus}/splits/valid.fingerprints.safetensors",
            ),
        output:
            weights=RESULTS / "experiments/{experiment}/model/model.safetensors",
            spec=RESULTS / "experiments/{experiment}/model/model.yaml",
            tokens=RESULTS / "experiments/{experiment}/model/tokens.txt",
        wildcard_constraints:
            experiment=one_of(SELECTED),
        log:
            RESULTS / "logs/average/{experiment}.log",
        threads: requests.decode_threads
        resources:
            **requests.with_model("decode", 8000),
        shell:
            "{session.voxloom} job average {session.settings:q} {wildcards.experiment}"
            " --threads {threads} --log {log:q}"


rule copy_model:
    """Save the `pretrained` model of an experiment that is not trained."""
    input:
        inputs_of(
            "copy_model {experiment}",
            pretrained=ANY_MODEL,
        ),
    output:
        weights=RESULTS / "experiments/{experiment}/model/model.safetensors",
        spec=RESULTS / "experiments/{experiment}/model/model.yaml",
        tokens=RESULTS / "experiments/{experiment}/model/tokens.txt",
    wildcard_constraints:
        experiment=one_of(project.experiments.keys() - project.trained),
    log:
        RESULTS / "logs/copy_model/{experiment}.log",
    # A published model is converted, which is too much for a login node.
    localrule:
        all(e.is_trained or not e.family.published_types for e in project.experiments.values())
    threads: 1
    resources:
        **requests.with_model("prepare", 2000),
    shell:
        "{session.voxloom} job copy_model {session.settings:q} {wildcards.experiment}"
        " --threads {threads} --log {log:q}"
