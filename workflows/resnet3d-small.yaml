description: A 3D ResNet-18 with CBAM and the attention BiLSTM, inflated from ImageNet and sized for a CPU.
inputs:
  rgb:
    extract: {kind: frames, fps: 6, short_side: 160}
    sample: {mode: window, steps: 8, max_windows: 8}
    image: {size: [144, 192], fit: stretch, augment: shrink, min_area: 0.8, brightness: 0.2}
model:
  kind: resnet3d
  pretrained: true
  backbone: resnet18.a1_in1k
  stem_kernel: 7
  time_steps: 4
  lstm_width: 128
  frozen_stages: 2
train:
  epochs: 15
  batch_size: 8
  lr: 3.0e-4
  lr_scale: {new: 3}
  warmup_epochs: 1
  weight_decay: 0.05
  label_smoothing: 0.1
  select: last
  include_val: true
  validate_every: 3
search:
  space:
    train.lr: {low: 5.0e-5, high: 1.0e-3, log: true}
    model.lambda: {low: 0.0, high: 1.0}
    model.frozen_stages: [1, 2, 3]
