# VALL-E on LibriTTS (openslr.org/60), as its community trains it. See docs/synthesis.md.
#   snakemake --profile slurm --configfile examples/libritts-valle.yaml
corpora:
  libritts: {format: libritts, path: data/LibriTTS, shards: 32}

experiments:
  valle:
    model: valle
    size: base
    corpus: libritts
    codec: facebook/encodec_24khz
    tokens: {type: phoneme}
    filter: {min_duration: 0.5, max_duration: 14}
    arch: {width: 1024, heads: 16, layers: 12, codebooks: 8, prompt: prefix}
    train:
      devices: 8
      batch_seconds: 2560
      optimizer: scaled_adam
      schedule: eden
      lr: 0.03
      eden_epochs: 4
    stages:
      ar: {epochs: 20, warmup_steps: 200, eden_steps: 5000, save_every: 1000}
      # That recipe counts micro-batches, and has two in each of this model's steps.
      nar: {epochs: 40, warmup_steps: 100, eden_steps: 2500, save_every: 500, precision: fp32}
    decode: {recognizer: openai/whisper-small}
