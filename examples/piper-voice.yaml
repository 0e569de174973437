# A published Piper voice, tuned to another speaker on a CPU. docs/synthesis.md has the scores.
#   snakemake --configfile examples/piper-voice.yaml
corpora:
  kathleen:
    format: table
    splits: {train: data/kathleen/train.csv, valid: data/kathleen/valid.csv, test: data/kathleen/test.csv}

experiments:
  tuned: {pretrained: en_US-ljspeech-medium, corpus: kathleen}
