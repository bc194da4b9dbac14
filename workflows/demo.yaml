description: A tiny flow TSN trained from scratch on two workers, for `actionrec demo`.
ingest:
  engine: ray
inputs:
  flow:
    extract: {kind: flow, fps: 12, short_side: 64, bound: 10}
    sample: {mode: segments, steps: 2, test_steps: 6, stack: 5}
    image: {size: 64, fit: stretch, augment: shrink, min_area: 0.8, standardise: true}
model:
  kind: tsn
  backbone: test_resnet
  pretrained: false
  dropout: 0.1
train:
  workers: 2
  device: cpu
  epochs: 20
  batch_size: 16
  lr: 4.0e-3
  warmup_epochs: 1
search:
  space:
    train.lr: {low: 2.0e-4, high: 2.0e-2, log: true}
    model.dropout: {low: 0.0, high: 0.5}
