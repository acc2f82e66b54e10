# Wide & Deep in DeepRecSys's shape.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: wide-deep
  tables: [{count: 27, rows: 1000000}]
  dim: 32
  dense: 512
  top: [1024, 512, 256]
  table_scale: 0.05   # 1 is the published 3.5 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 100ms, percentile: 95}
