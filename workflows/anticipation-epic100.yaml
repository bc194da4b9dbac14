extends: anticipation-epic55
description: The self-attention multimodal LSTM on EPIC-Kitchens 100, with the published RU-LSTM features.
train: {select: mean_top5_recall}
