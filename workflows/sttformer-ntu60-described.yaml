extends: sttformer-ntu60
description: STTFormer as its paper describes it, on NTU RGB+D 60.
model:
  tuple_conv: true
  pe: once
  value_projection: true
  attention: per_tuple
  scale: sqrt
  static_attention: false
  iffa_residual: input
