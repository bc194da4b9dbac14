extends: sttformer-ntu60
description: STTFormer as its authors' code has it, a joint, bone and motion ensemble, on NTU RGB+D 120.
data: {format: ntu120}
inputs:
  skeletons: {extract: {copy_single_person: true}}
