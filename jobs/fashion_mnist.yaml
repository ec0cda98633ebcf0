# Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research) from Debian's package dataset-fashion-mnist.
#   runner train jobs/fashion_mnist.yaml
task: classification
data:
  kind: arrays
  files: /usr/share/datasets/fashion-mnist
  classes: [t-shirt, trouser, pullover, dress, coat, sandal, shirt, sneaker, bag, ankle boot]
  split: {val: 0.05}
augment: {kind: none, flip: horizontal}
model: {kind: cnn, filters: 16, depth: 2, dropout: 0.3}
optimizer: {kind: adamw, lr: 3e-3}
batch: {size: 128}
train: {epochs: 8}
