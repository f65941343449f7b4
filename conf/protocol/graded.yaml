# @package _global_
protocol:
  name: graded
  loader: graded
  based_on: null  # The protocol with the known and unknown classes. null is 2, unless there is a file.
  file: null
  level: 0  # 0 has the nearest negatives.
  level_count: 5
  negative_classes: 30
  negative_images: null  # Of each class, for train and val. null is the count of the series's smallest class.
  root: ${data.root}
  allow_missing: ${data.allow_missing}
data:
  root: ${oc.env:IMAGENET_ROOT,null}
