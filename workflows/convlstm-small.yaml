description: A four-layer differential ConvLSTM on flow, sized for a CPU. model.inputs=[grey] reads frames.
inputs:
  flow:
    extract: {kind: flow, fps: 10, short_side: 128}
    sample: {mode: segments, steps: 12}
    image: {size: 48, fit: stretch, augment: shrink, min_area: 0.6, standardise: true}
  grey:
    extract: {kind: frames, fps: 10, short_side: 64}
    sample: {mode: segments, steps: 12}
    image: {size: 48, fit: stretch, augment: shrink, min_area: 0.6, grey: true, standardise: true}
model:
  kind: convlstm
  inputs: [flow]
  groups: [[[16, 3]], [[32, 3]], [[48, 3]], [[64, 3]]]
  width: 1
  lstm_width: 64
train:
  epochs: 100
  batch_size: 8
  lr: 2.0e-3
  warmup_epochs: 2
  weight_decay: 0.05
  label_smoothing: 0.1
  clip_norm: 5
  select: last
  include_val: true
  validate_every: 5
search:
  space:
    train.lr: {low: 3.0e-4, high: 1.0e-2, log: true}
    train.weight_decay: {low: 1.0e-3, high: 0.3, log: true}
    model.order: [0, 1, 2]
