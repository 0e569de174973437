# Your site's node types. `sinfo -o "%P %G %c %m %l"` shows most of this.
nodes:
  cpu:
    partition: cpu
    cpus: 32
    memory_gb: 120
    time_limit_hours: 8
  small:
    partition: gpu-small
    gpu_model: t4
    gpus: 1
    cpus: 8
    memory_gb: 30
    time_limit_hours: 4
  big:
    partition: gpu-big
    gpu_model: a100
    gpus: 8
    cpus: 64
    memory_gb: 480
    time_limit_hours: 24
    price_per_hour: 0

rules:
  prepare: cpu
  decode: small
  train: big
