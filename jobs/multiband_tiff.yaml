# Segmentation of 4-band float32 TIFFs: Images/x.tif with Masks/mask_x.tif.
#   runner train jobs/multiband_tiff.yaml data.images=Images data.targets=Masks
data:
  images: data/multiband/Images
  targets: data/multiband/Masks
  bands: [0, 2, 3]
  size: [128, 128]
  fit: resize
  normalize: none
transforms:
  - per_image: {method: max}  # nodata does not count, and an empty band stays 0
batch: {size: 10}
