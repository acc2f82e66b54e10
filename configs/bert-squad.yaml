# DistilBERT on SQuAD: short runs, with bounds that a laptop meets.
dataset:
  kind: squad
  # Without a path this is a smoke test on the built-in sample. `loadstone data squad` downloads the real set.
  # path: dev-v1.1.json
  # limit: 1000
model:
  kind: bert
  name: distilbert/distilbert-base-uncased-distilled-squad
  device: auto
  precision: fp32
mode: both
scenarios:
  Offline: {min_duration: 15s}
  SingleStream: {min_duration: 15s, percentile: 90}
  Server: {min_duration: 20s, qps: auto, latency_bound: 2s, percentile: 90}
accuracy: {f1: 80}
