# Accented English, from openslr.org/101, as Kaldi folders. docs/fine-tuning.md has the scores.
corpora:
  accents: {format: kaldi, path: data/speechocean762}
experiments:
  whisper: {pretrained: openai/whisper-tiny, corpus: accents}
  wav2vec2: {pretrained: facebook/wav2vec2-base-960h, corpus: accents}
