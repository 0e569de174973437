# A published model, fine-tuned by a family from one file of the project. See docs/extending.md.
# For Moonshine, write `pretrained: UsefulSensors/moonshine-tiny` and remove `arch`.
corpora:
  sample:
    format: table
    splits: {train: sample/train.csv, valid: sample/valid.csv, test: sample/test.csv}
    shards: 1

experiments:
  tuned:
    model: examples.seq2seq:Seq2Seq
    pretrained: openai/whisper-tiny
    corpus: sample
    arch: {prompt: ["<|en|>", "<|transcribe|>", "<|notimestamps|>"]}
    # Whisper pads each of these short clips to 30 s, so on a CPU the run is kept small.
    train: {freeze: model.encoder, batch_seconds: 5, steps: 30, save_every: 30}
