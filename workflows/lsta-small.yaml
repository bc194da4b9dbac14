description: LSTA on a ResNet-34, sized for a CPU. model.inputs=[rgb,flow] adds the motion stream.
inputs:
  rgb:
    extract: {kind: frames, fps: 5, short_side: 224}
    sample: {mode: segments, steps: 8}
    image: {size: [224, 288], fit: stretch, augment: none}
  flow:
    extract: {kind: flow, fps: 10, short_side: 224}
    sample: {mode: even, steps: 3, stack: 5}
    image: {size: [224, 288], fit: stretch, augment: none, standardise: true}
model:
  kind: lsta
  inputs: [rgb]
  backbone: resnet34.tv_in1k
  memory: 128
  dropout: 0.5
train:
  batch_size: 8
  weight_decay: 0.05
  label_smoothing: 0.1
  select: last
  include_val: true
  stages:
    rgb_cell: {epochs: 15, lr: 1.0e-3, cached_views: 3}
    rgb_finetune: {epochs: 3, lr: 1.0e-4}
    flow_verbs: {epochs: 10, lr: 1.0e-3}
    flow_actions: {epochs: 20, lr: 1.0e-3}
    fusion: {epochs: 3, lr: 3.0e-4, lr_scale: {backbone: 0.1}}
search:
  space:
    train.stages.rgb_cell.lr: {low: 2.0e-4, high: 5.0e-3, log: true}
    model.dropout: {low: 0.2, high: 0.8}
    model.memory: [64, 128, 256]
