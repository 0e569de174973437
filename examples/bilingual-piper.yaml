# A published English voice, tuned to three speakers of English and Mandarin. docs/synthesis.md has the scores.
#   snakemake --configfile examples/bilingual-piper.yaml
corpora:
  kathleen:
    format: table
    splits: {train: data/kathleen/train.csv, valid: data/kathleen/valid.csv, test: data/kathleen/test.csv}
  mandarin:
    format: table
    splits:
      train: data/aishell-sample/train.csv
      valid: data/aishell-sample/valid.csv
      test: data/aishell-sample/test.csv

experiments:
  bilingual: {pretrained: en_US-ljspeech-medium, corpus: [kathleen, mandarin]}
