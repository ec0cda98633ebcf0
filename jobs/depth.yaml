# Depth from grey JPEGs that are 304 wide and 228 high.
#   runner train jobs/depth.yaml data.images=PHOTOS data.targets=DEPTH_MAPS
task: image_to_image
data:
  images: data/depth/images
  targets: data/depth/targets
  size: [228, 304]  # height, width; padded to the U-Net's stride inside the model
model: {kind: unet, upsampling: nearest}
train: {loss: mae}
