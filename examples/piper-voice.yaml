# A published Piper voice, tuned to another speaker on a CPU. docs/synthesis.md has the scores.
#   snakemake --configfile examples/piper-voice.yaml
corpora:
  kathleen:
    format: table
    splits: {train: data/kathleen/train.csv, valid: data/kathleen/valid.csv, test: data/kathleen/test.csv}

experiments:
  tuned:
    pretrained: en_US-ljspeech-medium
    corpus: kathleen
    features: {trim_silence: true}
    arch: {discriminator_width: 128} # the published 1024 takes most of a CPU's step
    train: {steps: 1600, batch_seconds: 12, save_every: 200, valid_seconds: 60}
    decode: {recognizer: openai/whisper-base, noise: 0.2} # after so few steps, more noise slurs it
