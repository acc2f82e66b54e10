# Deep Interest Evolution Network in DeepRecSys's shape, over a history of 40.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: dien
  items: 24500000
  categories: 500000
  history: 40
  tables: [{rows: 500000}, {rows: 5000000}]   # profile, context
  dim: 32
  hidden: 64
  top: [200, 80]
  table_scale: 0.05   # 1 is the published 3.9 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 200ms, percentile: 95}
