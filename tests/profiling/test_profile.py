from pathlib import Path

import pytest

import loadstone
import seeded_models
from loadstone import InputError
from support.runs import cli, needs_gpu, plugin, read_json, synthetic, write_config

SLOWED = {"dataset": {"kind": "synthetic", "inputs": {"x": {"shape": [64]}}}, "model": plugin("SlowedLayer")}
FLAT_TO_4 = synthetic(model={"kind": "synthetic", "latency_table": {1: "40ms", 4: "40ms"}})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    seeded_models.resnet50(folder / "resnet")
    seeded_models.bert(folder / "bert", num_hidden_layers=2, vocab_size=2000)
    dlrm = {
        "kind": "dlrm",
        "tables": [{"count": 8, "rows": 10_000, "lookups": 20}],
        "dense": 2560,
        "bottom": [1024, 32],
        "top": [512],
    }
    return {
        "bert": {"dataset": "squad", "model": {"kind": "bert", "name": folder / "bert"}},
        "resnet": {
            "dataset": "imagenet",
            "model": {"kind": "image", "name": folder / "resnet", "preprocess": "mlperf-pytorch"},
        },
        "dlrm": {"dataset": {"kind": "recommendation", "count": 4, "items": 512}, "model": dlrm},
    }


def assert_nested(path):
    """Each span lies within the root, and spans of one track never partly overlap."""
    root, *events = [event for event in read_json(path)["traceEvents"] if event["ph"] == "X"]
    stacks = {}
    for event in events:
        stack = stacks.setdefault(event["tid"], [root["ts"] + root["dur"]])
        while len(stack) > 1 and stack[-1] <= event["ts"]:
            stack.pop()
        assert event["ts"] + event["dur"] <= stack[-1]
        stack.append(event["ts"] + event["dur"])
    return [root, *events]


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(
    ("name", "runtime"), [("resnet", "torch"), ("resnet", "onnx"), ("bert", "torch"), ("bert", "onnx"), ("dlrm", None)]
)
def test_operators_account_for_the_predict_span(models, name, runtime):
    overrides = {"model.device": "cpu"} | ({"model.runtime": runtime} if runtime else {})
    summary = loadstone.profile(models[name], batches=10, overrides=overrides)
    assert 90 <= summary.operators_percent_of_predict <= 100


@pytest.mark.full
@pytest.mark.parametrize(("name", "runtime"), [("resnet", "torch"), ("bert", "onnx")])
def test_a_profile_has_its_levels_steps_layers_and_flops(models, name, runtime):
    summary = loadstone.profile(models[name], batches=2, overrides={"model.device": "cpu", "model.runtime": runtime})
    assert 0 < summary.operators_percent_of_predict <= 100
    assert [row["level"] for row in summary.levels] == ["none", "application", "model", "framework"]
    assert {"load", "read", "preprocess", "queue", "batch", "predict", "post-process"} <= {
        step["name"] for step in summary.steps
    }
    assert summary.layers[0]["shapes"] and summary.layers[0]["bytes"]
    if name == "resnet":
        assert summary.flops["estimated_per_batch"] == pytest.approx(8.2e9, rel=0.05)
    assert_nested(summary.folder / "trace.json")


def test_layers_are_listed_slowest_first_with_their_types_and_shapes():
    done = cli("profile", write_config(SLOWED), "--level=full", "--batches=3", "--out=out")
    layers = read_json("out/summary.json")["layers"]
    (slowed,) = (layer for layer in layers if layer["name"] == "1")
    assert (slowed["type"], slowed["shapes"]) == ("Dawdle", [[1, 64]]) and slowed["ms"] >= 50
    assert layers == sorted(layers, key=lambda layer: -layer["ms"])
    assert "the model is on the CPU" in done.stdout and "Dawdle" in Path("out/report.html").read_text()


@pytest.mark.full
@pytest.mark.alone
def test_a_layer_slowed_on_purpose_comes_out_on_top():
    assert loadstone.profile(SLOWED, batches=3).layers[0]["name"] == "1"


def test_standalone_times_each_batch_size():
    summary = loadstone.profile(FLAT_TO_4, batch_sizes="[1,4,16]", batches=2, epochs=2)
    assert [(row["batch_size"], row["iterations"]) for row in summary.standalone] == [(1, 4), (4, 4), (16, 4)]
    last = summary.standalone[-1]
    assert last["compute_ms"] >= 640 and last["total_ms_per_iteration"] == pytest.approx(
        (last["loading_ms"] + last["compute_ms"]) / 4
    )
    assert last["items_per_s"] == pytest.approx(64 / (last["compute_ms"] / 1000))


@pytest.mark.full
@pytest.mark.alone
def test_standalone_finds_where_throughput_stops_growing():
    assert loadstone.profile(FLAT_TO_4, batch_sizes="[1,4,16]", batches=2, epochs=2).best_batch_size == 4


def test_a_traced_run_is_one_tree_and_is_marked():
    (result,) = loadstone.run(synthetic(engine={"instances": 2}), trace="model", out="out").results
    root, *events = assert_nested("out/Offline/performance/trace.json")
    assert root["name"] == "Offline" and sum(event["name"] == "predict" for event in events) == result.counts.ok
    assert result.settings["traced"] == "model" and any("cannot be submitted" in warning for warning in result.warnings)
    with pytest.raises(InputError, match="trace"):
        loadstone.submit(
            "out/config.yaml", rehearsal=True, overrides={"rules": {"round": "v6.1", "benchmark": "resnet"}}
        )


@needs_gpu
@pytest.mark.parametrize("name", ["bert", "resnet", "dlrm"])
def test_kernels_and_pinned_copies_are_tied_to_their_operators(models, name):
    summary = loadstone.profile(models[name], level="library", batches=5, overrides={"model.device": "cuda:0"})
    events = assert_nested(summary.folder / "trace.json")
    kernels = [event for event in events if event["cat"] == "kernel"]
    assert all("::" in kernel["args"]["operator"] for kernel in kernels)
    assert any("Pinned -> Device" in kernel["name"] for kernel in kernels)
    assert summary.operators[0]["gpu_ms"] and any("Launch" in call["name"] for call in summary.calls)
    assert {"copy in", "read outputs"} <= {step["name"] for step in summary.steps}


@needs_gpu
def test_one_instances_copies_overlap_anothers_kernels(models):
    overrides = {"model.device": "cuda:0", "scenarios.Offline.min_queries": 640}
    loadstone.run(models["resnet"], duration="0s", trace="library", overrides=overrides, out="out")
    spans = [event for event in assert_nested("out/Offline/performance/trace.json") if event["cat"] == "kernel"]
    copies = [span for span in spans if "HtoD" in span["name"]]
    assert any(
        copy["tid"] != span["tid"] and copy["ts"] < span["ts"] < copy["ts"] + copy["dur"]
        for copy in copies
        for span in spans
    )


@needs_gpu
def test_counters_are_given_or_their_refusal_is_explained(models):
    summary = loadstone.profile(models["dlrm"], level="full", batches=2, gpu_metrics="dram__bytes_read.sum")
    print(summary.counters[:3])
    assert summary.kernels
    assert summary.counters or any("CUPTI gave none" in warning for warning in summary.results[-1].warnings)
