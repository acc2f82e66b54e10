# Whisper tiny on speech, with generated inputs until you name your own.
# For quality too, add these, and the kind of data set follows from the file:
# dataset: {path: LibriSpeech/test-clean}
# mode: both
model:
  kind: speech
  name: openai/whisper-tiny
  device: auto
  precision: fp32
scenarios:
  Offline: {min_duration: 30s}
