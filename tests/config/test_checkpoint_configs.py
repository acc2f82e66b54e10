"""A checkpoint stands in for a config, and its kind and data set follow from the files."""

import json
from pathlib import Path

import pytest

from loadstone import InputError
from loadstone.config.loading import Flags, load_run_config, load_serve_config

STS = "main-captions\tMSRvid\t2012test\t0024\t2.500\tA boy runs.\tA boy walks.\n"


def checkpoint(architecture, **settings):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps({"architectures": [architecture], "vocab_size": 9, **settings}))
    return "model"


@pytest.mark.parametrize(
    ("architecture", "settings", "path", "expected"),
    [
        ("BertForSequenceClassification", {}, None, ("text-classifier", "synthetic", "performance")),
        ("BertForSequenceClassification", {}, "a.jsonl", ("text-classifier", "table", "both")),
        ("BertForSequenceClassification", {"id2label": {"0": "x"}}, "sts.csv", ("reranker", "sts", "both")),
        ("BertModel", {}, "a.csv", ("embedder", "table", "both")),
        ("RobertaForMaskedLM", {}, "sts.csv", ("embedder", "sts", "both")),
        ("BertForTokenClassification", {}, "eng.testb", ("token-classifier", "conll", "both")),
        ("Wav2Vec2ForCTC", {}, ".", ("speech", "librispeech", "both")),
        ("WhisperForConditionalGeneration", {}, "a.tsv", ("speech", "table", "both")),
        ("DetrForObjectDetection", {}, "a.json", ("detector", "coco", "both")),
        ("BertForQuestionAnswering", {}, None, ("bert", "squad", "performance")),
        ("ViTForImageClassification", {}, ".", ("image", "imagenet", "both")),
        ("GPT2LMHeadModel", {}, "a.jsonl", ("llm", "prompts", "performance")),
    ],
)
def test_the_kinds_follow_from_the_files(architecture, settings, path, expected):
    if path and path != ".":
        Path(path).write_text(STS if path == "sts.csv" else "text\n")
    flags = Flags(overrides={"dataset.path": path} if path else {})
    config = load_run_config(checkpoint(architecture, **settings), flags).config
    assert (config.model.kind, config.dataset.kind, config.mode) == expected
    assert load_serve_config("model", {}).model.kind == expected[0]


def test_a_language_model_with_pooling_is_an_embedder():
    checkpoint("Qwen3ForCausalLM")
    Path("model/modules.json").write_text("[]")
    assert load_run_config("model", Flags()).config.model.kind == "embedder"


def test_an_unknown_architecture_is_named_and_a_kind_can_be_given():
    with pytest.raises(InputError, match=r"is a T5ForConditionalGeneration.*--set model\.kind"):
        load_run_config(checkpoint("T5ForConditionalGeneration"), Flags())
    assert load_run_config("model", Flags(overrides={"model.kind": "embedder"})).config.model.kind == "embedder"


@pytest.mark.parametrize("source", ["configs/mine.yaml", "models/mine.onnx", "./configs/mine", "a/b/c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(source, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *arguments, **options: pytest.fail("it was asked"))
    with pytest.raises(InputError, match="there is no file or preset"):
        load_run_config(source, Flags())


@pytest.mark.parametrize(("path", "kind"), [(None, "synthetic"), (".", "librispeech"), ("a.csv", "table")])
def test_a_transcription_server_gets_sound(path, kind):
    Path("a.csv").write_text("audio\n")
    flags = Flags(
        nodes=["http://127.0.0.1:9/v1/audio/transcriptions"], overrides={"dataset.path": path} if path else {}
    )
    config = load_run_config(None, flags).config
    assert (config.nodes.protocol, config.dataset.kind) == ("openai-transcriptions", kind)
