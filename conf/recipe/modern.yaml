# @package _global_
# Mends the limitations that the thesis names in its section 6.2.
defaults: [thesis, _self_]
data:
  crop_fraction: ${own_preprocessing_or:crop_fraction,0.875}  # The shorter side becomes 256.
  keep_aspect: ${own_preprocessing_or:keep_aspect,true}
  min_area: 0.08
  rotation: 0
optimizer:
  schedule: cosine
