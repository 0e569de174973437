# VITS on LJ Speech (keithito.com/LJ-Speech-Dataset), as published. See docs/synthesis.md.
#   snakemake --configfile examples/ljspeech-vits.yaml
corpora:
  ljspeech: {format: ljspeech, path: data/LJSpeech-1.1, download: true, holdout: 0.02}

experiments:
  ljspeech_vits:
    model: vits
    size: base
    corpus: ljspeech
    train:
      steps: 800000
      batch_seconds: 1700 # the paper's 256 utterances, however many GPUs share them
      devices: 4
    decode: {recognizer: openai/whisper-small}
