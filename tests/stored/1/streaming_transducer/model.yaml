format: 1
model: streaming_transducer
features:
  sample_rate: 16000
  mel_bins: 80
arch:
  layers: 1
  width: 8
  heads: 2
  feed_forward: 8
  kernel: 5
  channels: 2
  dropout: 0.1
  spec_augment:
    frequency_masks: 2
    frequency_width: 0.25
    time_masks: 1.0
    time_width: 20
    start: 1.0
  context: 2
  joiner_width: 8
  band: 5
  one_token: true
  lm_smoothing: 0.25
  acoustic_smoothing: 0.0
  simple_weight: 0.5
  ctc_weight: 1.0
  phase_in_steps: auto
  segment: 7
  look_ahead: 2
  left_context: 14
  memory: 2
longest_seconds: 2.2
