# 765 hours in eight copies (about 4 million cuts, 350 GB of features), shared by three recognisers.
#   snakemake --profile slurm --configfile examples/conformer-765h.yaml
corpora:
  speech:
    format: kaldi
    splits: {train: data/train, valid: data/dev, test: data/test}
    shards: 128

experiments:
  ctc: &recognizer
    model: conformer_ctc
    size: base
    corpus: speech
    augment:
      - {speed: 0.9}
      - {speed: 1.1}
      - {volume: [0.3, 2]}
      - {noise: data/musan}
      - {reverb: data/rirs}
      - {speed: 0.95, noise: data/musan}
      - {reverb: data/rirs, noise: data/musan}
    filter: {min_duration: 0.5, max_duration: 20}
    train: {epochs: 10, batch_seconds: 2400, devices: 8}

  transducer: {<<: *recognizer, model: transducer}
  streaming: {<<: *recognizer, model: streaming_transducer}
