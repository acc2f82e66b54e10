# MLPerf's DLRM-v2 shape (DCN-v2, multi-hot) on Criteo's click logs.
dataset:
  kind: criteo
  # Without a path the rows are generated. `scripts/train` writes a config whose AUC means something.
  # path: day_23.gz
  items: 100
model:
  kind: dlrm
  tables:
    - {rows: 40000000, lookups: 3}
    - {rows: 39060, lookups: 2}
    - {rows: 17295, lookups: 1}
    - {rows: 7424, lookups: 2}
    - {rows: 20265, lookups: 6}
    - {rows: 3, lookups: 1}
    - {rows: 7122, lookups: 1}
    - {rows: 1543, lookups: 1}
    - {rows: 63, lookups: 1}
    - {rows: 40000000, lookups: 7}
    - {rows: 3067956, lookups: 3}
    - {rows: 405282, lookups: 8}
    - {rows: 10, lookups: 1}
    - {rows: 2209, lookups: 6}
    - {rows: 11938, lookups: 9}
    - {rows: 155, lookups: 5}
    - {rows: 4, lookups: 1}
    - {rows: 976, lookups: 1}
    - {rows: 14, lookups: 1}
    - {rows: 40000000, lookups: 12}
    - {rows: 40000000, lookups: 100}
    - {rows: 40000000, lookups: 27}
    - {rows: 590152, lookups: 10}
    - {rows: 12973, lookups: 3}
    - {rows: 108, lookups: 1}
    - {rows: 36, lookups: 1}
  dim: 128
  dense: 13
  bottom: [512, 256, 128]
  top: [1024, 1024, 512, 256]
  interaction: dcn
  cross_layers: 3
  cross_rank: 512
  table_scale: 0.002   # 1 is the published 105 GB
mode: both
scenarios:
  Offline: {min_duration: 5s}
  SingleStream: {min_duration: 5s, percentile: 90}
  Server: {min_duration: 5s, qps: auto, latency_bound: 1s, percentile: 95}
