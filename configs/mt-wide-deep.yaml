# Multi-task Wide & Deep in DeepRecSys's shape.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: mt-wide-deep
  tables: [{count: 41, rows: 500000}, {count: 2, rows: 5000000}]
  dim: 32
  dense: 512
  top: [1024, 512]
  tower: [256, 128]
  tasks: 2
  table_scale: 0.05   # 1 is the published 3.9 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 200ms, percentile: 95}
