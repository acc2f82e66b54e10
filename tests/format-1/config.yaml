dataset:
  kind: synthetic
  count: 8
  inputs:
    x:
      shape:
      - 2
      dtype: float32
  seed: 0
model:
  kind: synthetic
  latency: 1ms
  latency_table: {}
  outputs: {}
bind:
  inputs: {}
  outputs: {}
engine: {}
mode: both
scenarios:
  SingleStream:
    min_duration: 0s
    percentile: 90.0
repeats: 1
trace: none
telemetry: true
accuracy: {}
watchdog:
  no_progress: 60s
  setup: 3600s
