"""Names a real checkpoint and real data for each task."""

from typing import NamedTuple


class Case(NamedTuple):
    model: str
    # Under LOADSTONE_TEST_DATA.
    path: str
    dataset: str
    metric: str
    # How many samples a timed run has.
    timed: int


CASES = {
    "text-classifier": Case(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2/dev.tsv", "table", "top1", 512
    ),
    "embedder": Case("sentence-transformers/all-MiniLM-L6-v2", "stsb/sts-test.csv", "sts", "spearman", 768),
    "reranker": Case("cross-encoder/ms-marco-MiniLM-L6-v2", "stsb/sts-test.csv", "sts", "spearman", 1024),
    "token-classifier": Case("dslim/bert-base-NER", "ner/wikigold.conll.txt", "conll", "f1", 256),
    "speech": Case("openai/whisper-tiny", "librispeech/test-clean", "librispeech", "wer", 24),
    "detector": Case("facebook/detr-resnet-50", "coco/annotations/instances_val2017.json", "coco", "map", 8),
}
