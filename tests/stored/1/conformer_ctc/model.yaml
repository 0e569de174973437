format: 1
model: conformer_ctc
features:
  sample_rate: 16000
  mel_bins: 80
arch:
  layers: 1
  width: 8
  heads: 2
  feed_forward: 8
  kernel: 7
  channels: 2
  dropout: 0.1
  spec_augment:
    frequency_masks: 2
    frequency_width: 0.25
    time_masks: 1.0
    time_width: 20
    start: 1.0
  center: true
  decoder_layers: 1
  ctc_weight: 0.7
  label_smoothing: 0.1
longest_seconds: 2.2
