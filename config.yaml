# The demo: tiny models that hear and say synthetic English and Mandarin digits.
# Every key is described in Voxloom's docs/config.md.
output: results
seed: 0

corpora:
  sample:
    format: table
    splits: {train: sample/train.csv, valid: sample/valid.csv, test: sample/test.csv}
    shards: 1

experiments:
  asr:
    model: conformer_ctc
    size: tiny
    corpus: sample
    augment: [{speed: 0.9}, {speed: 1.1}]
    train:
      steps: 600
      batch_seconds: 15
      save_every: 200

  tts:
    model: vits
    corpus: sample
    train: {steps: 500, batch_seconds: 12, warmup_steps: 100}
    decode: {recognizer: asr} # to score what it says

  codec:
    model: codec
    corpus: sample
    train: {steps: 400, batch_seconds: 12, warmup_steps: 50}
    decode: {recognizer: asr}

  valle:
    model: valle
    corpus: sample
    codec: codec
    arch: {width: 96, layers: 3}
    train: {batch_seconds: 15, warmup_steps: 100}
    stages: {ar: {steps: 600}, nar: {steps: 200}}
    decode: {recognizer: asr}
