format: 1
model: valle
features:
  trim_silence: false
  silence_db: 35.0
  loudness: null
arch:
  width: 32
  layers: 2
  heads: 4
  dropout: 0.1
  codebooks: 3
  prompt: speaker
  prompt_seconds: 1.0
  continues_prompt: false
  text_kernel: 5
  history_dropout: 0.2
  guide_weight: 0.2
longest_seconds: 5.0
