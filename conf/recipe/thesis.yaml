# @package _global_
data:
  image_size: ${pretrained_size_or:224}
  crop_fraction: ${own_preprocessing_or:crop_fraction,0.7467}  # Resize to 300 x 300, and keep the central 224 x 224.
  keep_aspect: ${own_preprocessing_or:keep_aspect,false}
  interpolation: ${own_preprocessing_or:interpolation,bilinear}
  min_area: 1.0
  flip: true
  rotation: 10
  batch_size: 64
optimizer:
  schedule: constant
