"""Real checkpoints give the expected scores on real data."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

import loadstone
from loadstone_suts.runtimes.openvino_models import has_precision
from loadstone_suts.tasks.reranker import Reranker
from loadstone_suts.tasks.speech import Speech
from support.runs import loadgen_log, saved_records
from support.tiny_checkpoints import opened
from task_cases import CASES

pytestmark = pytest.mark.full

# The file of expected results, its name for the score, and how far a score may be from it.
EXPECTED = {
    "text-classifier": ("sst2-dev.distilbert-sst2", "accuracy", 0.001),
    "embedder": ("stsb-test.minilm-l6", "spearman", 0.01),
    "token-classifier": ("wikigold.bert-base-ner", "f1", 0.1),
    "speech": ("librispeech-test-clean.whisper-tiny", "wer", 0.2),
    "detector": ("coco-val2017.detr-resnet50", "map", 0.1),
}


@pytest.mark.parametrize("nodes", [0, 1])
@pytest.mark.parametrize("runtime", ["torch", "tuned"])
@pytest.mark.parametrize("task", EXPECTED)
def test_the_expected_score(real_data, task, runtime, nodes):
    case, (file, name, allowance) = CASES[task], EXPECTED[task]
    if runtime == "tuned":
        # Each gets some of the tasks.
        runtime = "onnx" if task in ("text-classifier", "token-classifier") else "openvino"
    overrides = {"dataset.path": real_data / case.path, "model.runtime": runtime, "model.device": "cpu"}
    if nodes:
        overrides["nodes.local"] = nodes
    (result,) = loadstone.run(case.model, overrides=overrides, mode="accuracy").results
    expected = json.loads((real_data / f"expected/{file}.json").read_text())["score"][name]
    assert result.valid and result.accuracy[case.metric] == pytest.approx(expected, abs=allowance)


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_a_reranker_matches_plain_transformers(real_data, runtime):
    name = CASES["reranker"].model
    pairs = [line.split("\t")[5:7] for line in (real_data / "stsb/other.csv").read_text().splitlines()[::12]]
    module, tokenizer = (
        transformers.AutoModelForSequenceClassification.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    expected = [module(**tokenizer(*pair, return_tensors="pt")).logits.item() for pair in pairs]
    first, second = np.array([[text.encode() for text in pair] for pair in pairs], object).T
    scores = opened(Reranker, name, runtime=runtime)({"text": first, "text_pair": second})["score"]
    np.testing.assert_allclose(scores, expected, atol=1e-3)


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_ctc_model_matches_plain_transformers(real_data, runtime):
    name, files = "facebook/wav2vec2-base-960h", sorted((real_data / "librispeech/other").rglob("*.flac"))[:4]
    predict = opened(Speech, name, runtime=runtime)
    folder = loadstone.Checkpoint(name).file("config.json").parent
    module, processor = (
        transformers.AutoModelForCTC.from_pretrained(folder),
        transformers.AutoProcessor.from_pretrained(folder),
    )
    with torch.no_grad():
        features = [
            processor(audio=soundfile.read(file)[0], sampling_rate=16_000, return_tensors="pt") for file in files
        ]
        expected = [processor.batch_decode(module(**each).logits.argmax(-1))[0].encode() for each in features]
    assert (
        predict({"audio": np.array([file.read_bytes() for file in files], object)})["transcript"].tolist() == expected
    )


def test_bf16_on_openvino_keeps_a_classifiers_score(real_data):
    if not has_precision("bf16"):
        pytest.skip("this CPU has no bf16")
    overrides = {"dataset.path": real_data / "sst2/dev.tsv", "model.runtime": "openvino", "model.precision": "bf16"}
    (result,) = loadstone.run(CASES["text-classifier"].model, overrides=overrides, mode="accuracy").results
    assert result.accuracy["top1"] >= 0.99 * 91.055


def test_whisper_under_the_rules_is_scored_in_the_tokens_that_it_generated(real_data):
    samples = json.loads((real_data / "expected/librispeech-test-clean.whisper-tiny.json").read_text())["samples"][::9]
    config = {
        "model": {"kind": "speech", "name": CASES["speech"].model, "runtime": "torch"},
        "dataset": {"path": real_data / "librispeech/test-clean", "limit": 4},
        "scenarios": {"Offline": {"min_duration": "1s"}},
        "rules": "v6.1",
        "submission": {"rehearsal": True},
    }
    (result,) = loadstone.run(config, out="out").results
    drawn, log = np.bincount(saved_records()["index"]), loadgen_log()
    tokens = drawn @ [len(sample["tokens"]) + 1 for sample in samples]
    assert result.valid and len(set(drawn)) == 1 and result.score.unit == "tokens/s"
    assert result.score.value == pytest.approx(log["result_samples_per_second"] * tokens / drawn.sum(), rel=1e-3)
    assert result.audio_seconds_per_second == pytest.approx(
        result.throughput * np.mean([sample["seconds"] for sample in samples]), rel=1e-3
    )
    assert Path("out/Offline/performance/mlperf_log_summary.txt").read_text().count("VALID") == 1


@pytest.mark.parametrize(
    "preset", ["distilbert-sst2", "minilm-embedder", "minilm-reranker", "bert-ner", "whisper-librispeech", "detr-coco"]
)
def test_a_preset_runs_on_generated_inputs(preset):
    overrides = {"model.runtime": "torch", "dataset.count": 4}
    (result,) = loadstone.sweep(preset, overrides=overrides, concurrency=1, requests=2, warmup=0).results
    assert result.counts.ok == 2 and any("The inputs are generated: " in warning for warning in result.warnings)
