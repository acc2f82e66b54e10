# Deep Interest Network in DeepRecSys's shape, over a history of 250.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: din
  items: 10000000
  categories: 100000
  history: 250
  tables: [{rows: 1000000, lookups: 3}, {rows: 10000000, lookups: 3}]   # profile, context
  dim: 32
  top: [200, 80]
  table_scale: 0.05   # 1 is the published 2.7 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 500ms, percentile: 95}
