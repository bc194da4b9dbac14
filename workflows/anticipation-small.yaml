description: The next action, 1 to 8 s ahead, from RGB, flow and objects in videos, or from .npy features.
inputs:
  rgb:
    extract:
      kind: features
      fps: 1
      pictures: {kind: frames, fps: 1, short_side: 224}
      image: {fit: stretch}
    sample: &history {mode: history, steps: 14, step_seconds: 1}
  flow:
    extract:
      kind: features
      fps: 1
      pictures: {kind: flow, fps: 10, short_side: 128}
      stack: 5
      image: {size: 128, fit: stretch, std: [0.05]}
    sample: *history
  objects:
    extract: {kind: objects, fps: 1, detector: facebook/detr-resnet-50}
    sample: *history
  features:
    extract: {kind: arrays, fps: 1}
    sample: *history
model:
  kind: anticipation
  normalise: true
  width: 64
  feed_forward: 128
  dropout: 0.3
train:
  epochs: 30
  batch_size: 32
  lr: 2.0e-3
  weight_decay: 0.05
  select: last
  include_val: true
  stages:
    fusion: {epochs: 10, lr: 5.0e-4}
search:
  space:
    train.lr: {low: 3.0e-4, high: 1.0e-2, log: true}
    model.dropout: {low: 0.1, high: 0.7}
    model.width: [32, 64, 128]
