description: The 3D ResNet-18 with CBAM and the attention BiLSTM, inflated from ImageNet, on UCF101.
data: {format: ucf101}
inputs:
  rgb:
    extract: {kind: frames, fps: 25, short_side: 160}
    sample: {mode: window, steps: 16}
    image:
      size: 112
      min_area: 0.25
      flip: true
      brightness: 0.2
      mean: [0.4345, 0.4051, 0.3775]
      std: [0.2768, 0.2713, 0.2737]
model:
  kind: resnet3d
  pretrained: true
  stem_kernel: 7
train:
  epochs: 50
  batch_size: 256
  optimizer: sgd
  lr: 1.0e-3
  lr_scale: {new: 10}
  weight_decay: 1.0e-3
  schedule: plateau
search:
  space:
    train.lr: {low: 3.0e-4, high: 1.0e-2, log: true}
    model.lambda: {low: 0.0, high: 1.0}
    model.dropout: {low: 0.2, high: 0.8}
