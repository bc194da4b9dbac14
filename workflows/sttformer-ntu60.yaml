description: STTFormer as its authors' code has it, a joint, bone and motion ensemble, on NTU RGB+D 60.
data: {format: ntu60, val_fraction: 0}
inputs:
  skeletons:
    extract: {kind: skeletons, fps: 30}
    sample: {mode: resize, steps: 120}
    pose: {centre: false}
model:
  kind: sttformer
  streams: {joint: 0.6, bone: 0.6, joint_motion: 0.4}
train:
  epochs: 90
  batch_size: 64
  micro_batch: 64
  optimizer: sgd
  nesterov: true
  lr: 0.1
  weight_decay: 4.0e-4
  schedule: steps
  warmup_epochs: 5
  milestones: [60, 80]
  select: last
search:
  space:
    train.lr: {low: 0.03, high: 0.3, log: true}
    train.weight_decay: {low: 1.0e-4, high: 1.0e-3, log: true}
    model.tuple_length: [3, 4, 6, 8]
