extends: anticipation-epic55
description: The rolling-unrolling LSTM baseline on EPIC-Kitchens 55.
model: {encoder: false, recurrence: rolling_unrolling}
