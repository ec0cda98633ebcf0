# A U-Net for segmentation and image-to-image, a CNN for classification.
kind: auto
