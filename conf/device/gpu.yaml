# One or more GPUs. Set `type` to plan on a machine that has none.
kind: gpu
