# Every job is laid over this file. Each group has one file per kind; choose with `model=cnn`,
# `device=tpu` and so on. docs/config.md lists all keys, and `runner check --cfg job` prints them.
defaults:
  - data: auto
  - augment: auto
  - model: auto
  - optimizer: adam
  - device: auto
  - submit: local
  - _self_

seed: 0
batch:
  size: auto
  drop_remainder: auto
train:
  epochs: auto
  steps_per_epoch: auto
