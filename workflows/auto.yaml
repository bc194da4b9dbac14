description: "The default: it fits itself to clips or recordings, of video, skeletons or features."
inputs:
  rgb:
    extract: {kind: embeddings, fps: 10}
    sample: {mode: spread, steps: 8}
  flow:
    extract: {kind: motion, fps: 5}
    sample: {mode: segments, steps: 32}
  skeletons:
    extract: {kind: skeletons, fps: 30, persons: null}
    sample: {mode: resize, steps: 32}
  features:
    extract: {kind: arrays, fps: 30}
    sample: {mode: segments, steps: 32}
model:
  kind: auto
train:
  include_val: always
search:
  space:
    model.regularisation: {low: 0.1, high: 30, log: true}
