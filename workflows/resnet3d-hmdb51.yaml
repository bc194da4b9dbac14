extends: resnet3d-ucf101
description: The 3D ResNet-18 with CBAM and the attention BiLSTM, inflated from ImageNet, on HMDB51.
data: {format: hmdb51}
inputs:
  rgb: {extract: {fps: 30}}
