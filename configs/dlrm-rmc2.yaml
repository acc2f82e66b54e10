# DeepRecSys's DLRM-RMC2, with 3,840 lookups an item.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: dlrm
  tables: [{count: 32, rows: 500000, lookups: 120}]
  dim: 64
  dense: 256
  bottom: [128, 64]
  top: [128, 64]
  interaction: concat
  table_scale: 0.05   # 1 is the published 4.1 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 400ms, percentile: 95}
