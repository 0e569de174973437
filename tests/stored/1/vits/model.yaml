format: 1
model: vits
features:
  trim_silence: false
  silence_db: 35.0
  loudness: null
  sample_rate: 8000
  hop: 128
arch:
  decoder: hifigan
  decoder_width: 16
  upsample_rates:
  - 8
  - 16
  upsample_kernels:
  - 16
  - 16
  block_kernels:
  - 3
  block_dilations:
  - - 1
    - 3
  decoder_layers: 3
  phase_iterations: 24
  fft_size: 256
  subframes: 1
  mel_bins: 20
  segment: 1024
  mel_weight: 45.0
  adversarial_from: 1
  critic_width: 64
  periods:
  - 3
  latent: 4
  width: 16
  layers: 1
  heads: 2
  feed_forward: 16
  kernel: 3
  dropout: 0.1
  posterior_layers: 2
  log_spectra: true
  flows: 2
  flow_layers: 2
  duration_flows: 2
  duration_dropout: 0.0
  speaker_width: 4
  kl_weight: 1.0
longest_seconds: 5.0
