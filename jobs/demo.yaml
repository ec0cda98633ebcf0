# make demo
data:
  images: ../demo/Images
  targets: ../demo/Masks
  classes: [background, disc, bar]
model: {filters: 8, depth: 2}
train: {epochs: 20}
