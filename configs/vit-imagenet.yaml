# ViT-Base on ImageNet: short runs, with bounds that a laptop meets.
dataset:
  kind: imagenet
  # Without a path the images are generated, and only speed is measured.
  # path: ILSVRC2012_img_val
model:
  kind: image
  name: google/vit-base-patch16-224
  device: auto
  precision: fp32
mode: both
scenarios:
  Offline: {min_duration: 10s}
  SingleStream: {min_duration: 10s, percentile: 90}
  Server: {min_duration: 15s, qps: auto, latency_bound: 3s, percentile: 90}
