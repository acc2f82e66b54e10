# ResNet-50 on ImageNet: short runs, with bounds that a laptop meets.
dataset:
  kind: imagenet
  # Without a path the images are generated, and only speed is measured.
  # path: ILSVRC2012_img_val
model:
  kind: image
  name: microsoft/resnet-50
  device: auto
  precision: fp32
  preprocess: mlperf-pytorch
mode: both
scenarios:
  Offline: {min_duration: 10s}
  SingleStream: {min_duration: 10s, percentile: 90}
  Server: {min_duration: 15s, qps: auto, latency_bound: 1s, percentile: 90}
