# The demo: a tiny recogniser for synthetic English and Mandarin digits.
# Every key is described in Voxloom's docs/config.md.
output: results
seed: 0

corpora:
  sample:
    format: table
    splits: {train: sample/train.csv, valid: sample/valid.csv, test: sample/test.csv}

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
