# BERT on named entities, with generated inputs until you name your own.
# For quality too, add these, and the kind of data set follows from the file:
# dataset: {path: test.conll}
# mode: both
model:
  kind: token-classifier
  name: dslim/bert-base-NER
  device: auto
  precision: fp32
scenarios:
  Offline: {min_duration: 15s}
  SingleStream: {min_duration: 15s, percentile: 90}
