extends: lsta-gtea61
description: Two-stream LSTA with cross-modal fusion, on EGTEA Gaze+.
data: {format: egtea}
inputs:
  rgb: {extract: {fps: 24}}
  flow: {extract: {fps: 24}}
