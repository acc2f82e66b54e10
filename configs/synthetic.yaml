# A 1 ms stand-in for a model, in all four scenarios: no downloads and no PyTorch.
dataset:
  kind: synthetic
  count: 1024
  inputs:
    x: {shape: [2], dtype: float32}
model:
  kind: synthetic
  latency: 1ms
mode: performance
scenarios:
  Offline: {min_duration: 2s}
  SingleStream: {min_duration: 2s}
  MultiStream: {min_duration: 2s, samples_per_query: 4}
  Server: {min_duration: 2s, qps: auto, latency_bound: 100ms}
