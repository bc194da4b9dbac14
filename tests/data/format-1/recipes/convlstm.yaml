name: convlstm
description: ''
seed: 0
data:
  format: auto
  split: null
  scenario: null
  val_fraction: 0.15
  test_fraction: 0.2
  background: false
  decoder: pyav
  max_rejected: 0.5
ingest:
  engine: local
  timeout_seconds: 120
inputs:
  flow:
    extract:
      fps: 6.0
      kind: flow
      short_side: 32
      quality: 90
      method: tvl1
      bound: 20.0
    sample:
      mode: segments
      steps: 3
      test_steps: null
      stack: 1
      stride: 1
      keep: all
      max_windows: 128
      step_seconds: 0.25
    image:
      size: 16
      fit: stretch
      test_scale: 1.0
      augment: area
      min_area: 0.6
      flip: true
      brightness: 0.0
      grey: false
      standardise: true
      mean: null
      std: null
model:
  kind: convlstm
  inputs: null
  start_from: null
  code: null
  groups:
  - - - 4
      - 3
  width: 1
  lstm_width: 4
train:
  epochs: 12
  batch_size: 4
  optimizer: adamw
  lr: 0.02
  lr_scale: {}
  weight_decay: 0.01
  momentum: 0.9
  nesterov: false
  eps: 1.0e-08
  schedule: cosine
  warmup_epochs: 0
  milestones: []
  gamma: 0.1
  patience: 10
  clip_norm: null
  label_smoothing: 0.0
  cached_views: 0
  select: last
  validate_every: 1
  sample: {}
  stages: {}
  include_val: false
  workers: 1
  device: cpu
  precision: float32
  compile: false
  micro_batch: 32
  checkpoint_seconds: 0.0
search:
  space: {}
  grid: {}
  trials: 8
  metric: top1
  prune: true
  at_once: null
