format: 1
model: codec
features:
  trim_silence: false
  silence_db: 35.0
  loudness: null
  sample_rate: 8000
  hop: 256
arch:
  decoder: istft
  decoder_width: 16
  upsample_rates:
  - 8
  - 8
  - 2
  - 2
  upsample_kernels:
  - 16
  - 16
  - 4
  - 4
  block_kernels:
  - 3
  - 7
  - 11
  block_dilations:
  - - 1
    - 3
    - 5
  - - 1
    - 3
    - 5
  - - 1
    - 3
    - 5
  decoder_layers: 3
  phase_iterations: 2
  fft_size: 256
  subframes: 2
  mel_bins: 20
  segment: 10240
  mel_weight: 45.0
  adversarial_from: 3
  critic_width: 64
  periods:
  - 3
  width: 16
  layers: 2
  latent: 4
  codebooks: 3
  codebook_size: 32
  codebook_decay: 0.95
  codebook_dropout: 0.5
  commitment_weight: 5.0
longest_seconds: 5.0
