extends: anticipation-epic55
description: The self-attention multimodal LSTM on EGTEA Gaze+, with the published RU-LSTM features.
data: {format: rulstm}
model: {inputs: [rgb, flow]}
