# VITS for four speakers of Chinese and English, on one GPU. Each line of the list is
#   wavs/anna_001.wav|anna|我们用 Python 写了 2 个模型。
#   snakemake --configfile examples/four-speakers-vits.yaml
corpora:
  voices: {format: filelist, path: data/voices/list.txt, holdout: 0.02}

experiments:
  voices:
    model: vits
    size: base
    corpus: voices
    features: {trim_silence: true, loudness: -23}
    filter: {max_duration: 12}
    train:
      batch_seconds: 300
      steps: 300000
      patience: 15
      early_stop: true # once the held-out mel distortion has stopped improving
      # Far quicker than a new model. See "Checkpoints of the original code" in docs/synthesis.md.
      # init_from: imported/my_model
    decode: {recognizer: openai/whisper-small}
