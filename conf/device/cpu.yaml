# The CPU. `replicas: 8` makes eight logical devices.
kind: cpu
