description: The self-attention multimodal LSTM on EPIC-Kitchens 55, with the published RU-LSTM features.
inputs:
  rgb:
    extract: {kind: lmdb, fps: 30, folder: rgb}
    sample: &history {mode: history, steps: 14, step_seconds: 0.25}
  flow:
    extract: {kind: lmdb, fps: 30, folder: flow}
    sample: *history
  objects:
    extract: {kind: lmdb, fps: 30, folder: obj}
    sample: *history
model:
  kind: anticipation
train:
  epochs: 100
  batch_size: 128
  micro_batch: 128
  optimizer: sgd
  lr: 0.01
  weight_decay: 0
  schedule: constant
  select: top5
search:
  space:
    train.lr: {low: 3.0e-3, high: 0.05, log: true}
    model.dropout: {low: 0.5, high: 0.9}
    model.encoder_dropout: {low: 0.0, high: 0.3}
