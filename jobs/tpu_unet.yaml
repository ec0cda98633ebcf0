# Segmentation of 512×512 tiles on a TPU.
#   runner check jobs/tpu_unet.yaml data.images=IMAGES data.targets=MASKS --compile
# From TFRecords: runner check jobs/tpu_unet.yaml data=tfrecord data.files=RECORDS data.size=512 data.fit=tile
data:
  images: data/tiles/images
  targets: data/tiles/masks
  size: [512, 512]
  fit: tile
model: {kind: unet, filters: 32, depth: 4, upsampling: bilinear}
device: {kind: tpu, type: v3-8}
