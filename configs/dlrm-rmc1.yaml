# DeepRecSys's DLRM-RMC1, which is bound by its lookups.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: dlrm
  tables: [{count: 8, rows: 4000000, lookups: 80}]
  dim: 32
  dense: 128
  bottom: [64, 32]
  top: [256, 64]
  interaction: concat
  table_scale: 0.05   # 1 is the published 4.1 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 100ms, percentile: 95}
