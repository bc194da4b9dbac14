description: The 15-layer differential ConvLSTM on KTH's grey frames.
data: {format: kth, val_fraction: 0}
inputs:
  grey:
    extract: {kind: frames, fps: 25, short_side: 128}
    sample: {mode: window, steps: 10}
    image: {size: 128, fit: stretch, augment: none, flip: true, grey: true, standardise: true}
  flow:
    extract: {kind: flow, fps: 25, short_side: 128}
    sample: {mode: window, steps: 10}
    image: {size: 128, fit: stretch, augment: none, flip: true, standardise: true}
model:
  kind: convlstm
  inputs: [grey]
train:
  epochs: 160
  batch_size: 10
  optimizer: sgd
  lr: 0.1
  weight_decay: 5.0e-4
  schedule: polynomial
  clip_norm: 5
  select: last
search:
  space:
    train.lr: {low: 0.01, high: 0.2, log: true}
    model.order: [0, 1, 2]
    model.temporal_pool_at: [null, 1, 2, 3, 4, 5, 6]
