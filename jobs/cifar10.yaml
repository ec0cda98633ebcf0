# CIFAR-10, downloaded by Keras on first use. Its test set is scored once; validation is cut from train.
#   runner train jobs/cifar10.yaml
# From a file: runner train jobs/cifar10.yaml data.dataset=null data.files=cifar10.npz
task: classification
data:
  kind: arrays
  dataset: cifar10
  classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
  split: {val: 0.1}
augment: {flip: horizontal, shift: 0.125}
model: {kind: cnn, filters: 32, depth: 3, norm: batch, dropout: 0.3}
optimizer: {kind: adamw}
train: {epochs: 40}
