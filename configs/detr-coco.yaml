# DETR on object detection, with generated inputs until you name your own.
# For quality too, add these, and the kind of data set follows from the file:
# dataset: {path: annotations/instances_val2017.json}
# mode: both
model:
  kind: detector
  name: facebook/detr-resnet-50
  device: auto
  precision: fp32
scenarios:
  Offline: {min_duration: 30s}
