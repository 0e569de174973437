# Snakemake applies this to every run, also under `--profile slurm`.
cores: all
scheduler: greedy
# A job reruns when its inputs or its key change, never because a rule was edited.
rerun-triggers: [mtime, params]
# Stages write atomically, so a killed job needs no clean-up.
rerun-incomplete: true
