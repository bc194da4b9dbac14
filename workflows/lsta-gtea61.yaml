description: Two-stream LSTA with cross-modal fusion, on GTEA 61.
data: {format: gtea, val_fraction: 0}
inputs:
  rgb:
    extract: {kind: frames, fps: 15, short_side: 256}
    sample: {mode: even, steps: 25}
    image: {size: 224, test_scale: 0.875, augment: corners, flip: true}
  flow:
    extract: {kind: flow, fps: 15, short_side: 256}
    sample: {mode: even, steps: 5, stack: 5}
    image: {size: 224, test_scale: 0.875, augment: corners, flip: true, mean: [0.449], std: [0.226]}
model:
  kind: lsta
train:
  batch_size: 32
  weight_decay: 5.0e-4
  optimizer: sgd
  lr: 0.01
  schedule: steps
  select: last
  stages:
    rgb_cell: {optimizer: adam, lr: 1.0e-3, eps: 1.0e-4, epochs: 200, milestones: [25, 75, 150]}
    rgb_finetune: {optimizer: adam, lr: 1.0e-4, eps: 1.0e-4, epochs: 150, milestones: [25, 75]}
    flow_verbs:
      epochs: 750
      gamma: 0.5
      milestones: [150, 300, 500]
      sample: {flow: {mode: segments, steps: 1, stack: 5}}
    flow_actions:
      epochs: 500
      gamma: 0.5
      milestones: [50, 100]
      sample: {flow: {mode: even, steps: 1, stack: 5}}
    fusion: {epochs: 250, schedule: exponential, gamma: 0.99, lr_scale: {backbone: 0.01}}
search:
  space:
    train.stages.rgb_cell.lr: {low: 2.0e-4, high: 3.0e-3, log: true}
    train.weight_decay: {low: 5.0e-5, high: 5.0e-3, log: true}
    model.dropout: {low: 0.5, high: 0.8}
