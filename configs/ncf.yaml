# Neural collaborative filtering in DeepRecSys's shape.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: ncf
  users: 140000
  items: 28000
  dim: 64
  top: [256, 256, 128, 64]
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 50ms, percentile: 95}
