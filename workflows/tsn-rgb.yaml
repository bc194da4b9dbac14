description: "A linear classifier on frozen DINOv2 features of eight frames."
inputs:
  rgb:
    extract: {kind: frames, fps: 5, short_side: 224}
    sample: {mode: segments, steps: 8}
    image: {size: 224, fit: stretch, augment: none}
model:
  kind: tsn
  backbone: vit_small_patch14_dinov2.lvd142m
train:
  epochs: 60
  batch_size: 16
  lr: 3.0e-3
  weight_decay: 0.05
  label_smoothing: 0.05
  cached_views: 2
  select: last
search:
  space:
    train.lr: {low: 2.0e-4, high: 2.0e-2, log: true}
    train.weight_decay: {low: 1.0e-3, high: 1.0, log: true}
    model.dropout: {low: 0.0, high: 0.7}
