# Every family, for a few steps on a part of the sample. The scores mean nothing.
corpora:
  sample:
    format: table
    splits: {train: sample/train.csv, valid: sample/valid.csv, test: sample/test.csv}
    shards: 1

experiments:
  conformer_ctc: &brief
    model: conformer_ctc
    corpus: sample
    train: {steps: 4, warmup_steps: 2, batch_seconds: 6}
  transducer: {<<: *brief, model: transducer}
  streaming_transducer: {<<: *brief, model: streaming_transducer}
  vits: {<<: *brief, model: vits, arch: {adversarial_from: 3}, decode: {recognizer: conformer_ctc}}
  codec: {<<: *brief, model: codec, arch: {adversarial_from: 3}}
  valle:
    <<: *brief
    model: valle
    codec: codec
    decode: {seconds_per_token: 0.05, recognizer: conformer_ctc}
