description: "For actions that differ by motion: tsn-rgb's stream, and a ResNet-18 trained on TV-L1 flow."
inputs:
  rgb:
    extract: {kind: frames, fps: 5, short_side: 224}
    sample: {mode: segments, steps: 8}
    image: {size: 224, fit: stretch, augment: none}
  flow:
    extract: {kind: flow, fps: 10, short_side: 128}
    sample: {mode: segments, steps: 3, test_steps: 12, stack: 5}
    image: {size: [96, 128], fit: stretch, augment: shrink, min_area: 0.6, standardise: true}
model:
  kind: tsn
  backbone: vit_small_patch14_dinov2.lvd142m
  flow_backbone: resnet18.a1_in1k
train:
  epochs: 60
  batch_size: 16
  weight_decay: 0.05
  label_smoothing: 0.05
  select: last
  include_val: true
  validate_every: 5
  stages:
    rgb: {lr: 3.0e-3, cached_views: 2}
    flow: {batch_size: 8, lr: 1.0e-3, warmup_epochs: 2}
search:
  space:
    train.stages.flow.lr: {low: 2.0e-4, high: 4.0e-3, log: true}
    model.flow_weight: {low: 0.5, high: 4.0, log: true}
    model.dropout: {low: 0.0, high: 0.7}
