# BERT-large on the whole SQuAD dev set under MLPerf's rules: hours on a CPU.
dataset:
  kind: squad
  path: dev-v1.1.json   # `loadstone data squad` downloads it
model:
  kind: bert
  name: google-bert/bert-large-uncased-whole-word-masking-finetuned-squad
  device: auto
  precision: fp32
mode: both
scenarios:
  Offline: {}
  SingleStream: {}
# Open, because these are not MLPerf's reference weights. The floor is that of bert-99.
rules: {round: v6.1, benchmark: bert-99, division: open}
accuracy: {f1: 89.96526}
