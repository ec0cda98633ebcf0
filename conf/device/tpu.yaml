# A TPU VM or pod slice. Set `type`, such as v5e-8.
kind: tpu
