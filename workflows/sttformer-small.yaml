description: A four-block STTFormer for .npy or .skeleton files, sized for a CPU.
inputs:
  skeletons:
    extract: {kind: skeletons, fps: 30, persons: null}
    sample: {mode: resize, steps: 24}
    pose: {rotation: 0.3, min_crop_steps: 48}
model:
  kind: sttformer
  blocks: [[32, 8], [32, 8], [64, 16], [64, 16]]
  tuple_length: 3
train:
  epochs: 100
  batch_size: 16
  lr: 2.0e-3
  warmup_epochs: 3
  weight_decay: 0.05
  label_smoothing: 0.1
  select: last
  include_val: true
  validate_every: 5
search:
  space:
    train.lr: {low: 3.0e-4, high: 1.0e-2, log: true}
    train.weight_decay: {low: 1.0e-3, high: 0.3, log: true}
    inputs.skeletons.pose.rotation: {low: 0.0, high: 0.5}
