# DistilBERT on sentiment, with generated inputs until you name your own.
# For quality too, add these, and the kind of data set follows from the file:
# dataset: {path: reviews.csv}
# mode: both
model:
  kind: text-classifier
  name: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  device: auto
  precision: fp32
scenarios:
  Offline: {min_duration: 15s}
  SingleStream: {min_duration: 15s, percentile: 90}
