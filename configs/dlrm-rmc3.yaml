# DeepRecSys's DLRM-RMC3, which is bound by its MLPs.
dataset:
  kind: recommendation
  items: {law: lognormal, median: 164, sigma: 0.2}
  ids: uniform
model:
  kind: dlrm
  tables: [{count: 10, rows: 2000000, lookups: 20}]
  dim: 32
  dense: 2560
  bottom: [1024, 256, 32]
  top: [512, 256]
  interaction: concat
  table_scale: 0.05   # 1 is the published 2.6 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 200ms, percentile: 95}
