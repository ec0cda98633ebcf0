# Follows `type`; without one, the GPUs of this machine or else its CPU.
kind: auto
