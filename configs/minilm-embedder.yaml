# MiniLM embeddings, with generated inputs until you name your own.
# For quality too, add these, and the kind of data set follows from the file:
# dataset: {path: sts-test.csv}
# mode: both
model:
  kind: embedder
  name: sentence-transformers/all-MiniLM-L6-v2
  device: auto
  precision: fp32
scenarios:
  Offline: {min_duration: 15s}
  SingleStream: {min_duration: 15s, percentile: 90}
