name: format-1
data: {val_fraction: 0, test_fraction: 0}
inputs:
  flow:
    extract: {kind: flow, fps: 12, short_side: 32}
    sample: {steps: 3}
    image: {size: 16, standardise: true}
model: {kind: convlstm, groups: [[[4, 3]]], width: 1, lstm_width: 4}
train: {epochs: 30, lr: 0.03, precision: float32, checkpoint_seconds: 0}
