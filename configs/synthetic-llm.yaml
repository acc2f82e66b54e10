# A stand-in for a language model, with bounds on its first token and its later ones: no downloads and no PyTorch.
dataset:
  kind: synthetic-prompts
  input_tokens: {mean: 128, stdev: 32}
  output_tokens: 16
model:
  kind: synthetic-llm
  ttft: 20ms
  tpot: 2ms
  slots: 16
mode: performance
scenarios:
  Offline: {min_duration: 2s}
  SingleStream: {min_duration: 2s}
  Server: {min_duration: 2s, qps: auto, ttft_bound: 200ms, tpot_bound: 20ms}
