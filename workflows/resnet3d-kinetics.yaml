extends: resnet3d-ucf101
description: Kinetics pretraining of the attention ResNet, for model.start_from in the other resnet3d recipes.
data: {format: kinetics}
inputs:
  rgb: {extract: {fps: 30}}
model: {temporal_head: none}
train: {epochs: 200, lr: 0.01, lr_scale: {new: 1}}
