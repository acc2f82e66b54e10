from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

import loadstone
from loadstone import InputError, Placement
from loadstone.config.choice import Choice
from loadstone.config.loading import Flags, load_run_config
from loadstone.toolkit.registry import MODELS
from loadstone_datasets.recommendation.base import generate
from loadstone_suts.recommenders.weights import build_network
from support.engines import run
from support.nodes import exchange, node, post
from support.numpy_recommenders import FORWARD, sigmoid
from support.runs import cli, codes, needs_gpu, saved_records, saved_result, write_config

TABLES = [{"rows": 30, "count": 2, "lookups": 3}, {"rows": 7}]
FEATURES = {"tables": TABLES, "dim": 4, "dense": 5, "top": [8, 6]}
HISTORY = {"items": 40, "categories": 6, "history": 5, "tables": TABLES, "dim": 4, "top": [8], "attention": [6, 3]}
SHAPES = {
    "concat": {"kind": "dlrm", **FEATURES, "bottom": [6, 4], "interaction": "concat"},
    "dot": {"kind": "dlrm", **FEATURES, "bottom": [6, 4], "interaction": "dot"},
    "dcn": {"kind": "dlrm", **FEATURES, "bottom": [6, 4], "interaction": "dcn", "cross_layers": 2, "cross_rank": 3},
    "wide-deep": {"kind": "wide-deep", **FEATURES},
    "mt-wide-deep": {"kind": "mt-wide-deep", **FEATURES, "tower": [5], "tasks": 3},
    "ncf": {"kind": "ncf", "users": 9, "items": 40, "dim": 4, "top": [8, 6]},
    "din": {"kind": "din", **HISTORY},
    "dien": {"kind": "dien", **HISTORY, "hidden": 6},
}
PRESETS = ["dlrm-rmc1", "dlrm-rmc2", "dlrm-rmc3", "wide-deep", "mt-wide-deep", "ncf", "din", "dien"]


@cache
def loaded(shape, device="cpu", precision="fp32"):
    options = {**SHAPES[shape], "device": device, "precision": precision}
    model = Choice(MODELS, options.pop("kind"), options).create()
    model.resources()
    model.load()
    return model


def request(model, items, seed):
    sample = generate(model.describe(), items, [seed])
    if "history" in sample:
        sample["history"][:, 1 + seed % 5 :] = -1
    return sample


def by_numpy(shape, sample):
    model = loaded(shape)
    weights = {name: tensor.double().numpy() for name, tensor in build_network(model.options).state_dict().items()}
    forward, description = FORWARD[SHAPES[shape]["kind"]], model.describe()
    batch = description.signature.per_item(sample)
    items = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
    return sigmoid(np.array([forward(weights, description.tables, SHAPES[shape], **item) for item in items]))


def config(shape="dot", **sections):
    return {
        "dataset": {"kind": "recommendation", "count": 40, "items": {"law": "normal", "mean": 20, "deviation": 8}},
        "model": {**SHAPES[shape], "device": "cpu"},
        "scenarios": {"Offline": {"min_duration": "0s"}},
        **sections,
    }


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 99)), min_size=1, max_size=6),
    st.integers(0, 14),
    st.integers(1, 2),
)
def test_however_it_is_split_or_merged_it_agrees_with_numpy(shape, requests, max_batch, instances):
    model = loaded(shape)
    samples = [request(model, items, seed) for items, seed in requests]
    answers = run(model, [samples], signature=model.describe().signature, max_batch=max_batch, instances=instances)
    for sample, answer in zip(samples, answers, strict=True):
        np.testing.assert_allclose(answer["probability"], by_numpy(shape, sample), atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 0.01), ("bf16", 0.05)])
def test_on_a_gpu_it_agrees_with_numpy(shape, precision, tolerance):
    model = loaded(shape, "cuda:0", precision)
    samples = [request(model, 1 + seed, seed) for seed in range(12)]
    options = {"signature": model.describe().signature, "resources": model.resources(), "instances": 2, "max_batch": 9}
    for sample, answer in zip(samples, run(model, [samples], **options), strict=True):
        np.testing.assert_allclose(answer["probability"], by_numpy(shape, sample), atol=tolerance)


@pytest.mark.parametrize(
    ("preset", "gigabytes"),
    [("dlrm-rmc1", 4.10), ("dlrm-rmc2", 4.10), ("dlrm-rmc3", 2.56), ("ncf", 0.086), ("din", 2.70), ("dien", 3.90)],
)
def test_scale_one_has_the_published_table_size(preset, gigabytes):
    model = load_run_config(preset, Flags({"model.table_scale": 1, "model.device": "cpu"})).config.model.create()
    assert model.resources().memory / 1e9 == pytest.approx(gigabytes, rel=0.005)


def test_a_size_that_cannot_fit_is_refused_with_the_estimate():
    done = cli("run", "dlrm-criteo", "--set", "model.table_scale=50")
    assert done.returncode == 2
    assert "needs about 5,227 GB" in done.stderr and "model.table_scale" in done.stderr


@pytest.mark.parametrize("nodes", [{}, {"local": 2}], ids=["local", "nodes"])
def test_a_result_counts_items_and_calls_untrained_accuracy_agreement(nodes):
    scaled = {"model.table_scale": 0.5, "engine.max_batch": 16}
    summary = loadstone.run(config("dien", mode="both", nodes=nodes), overrides=scaled, out="out")
    accuracy, speed = summary.results
    assert summary.valid and accuracy.accuracy == {"agreement": 100, "coverage": 100}
    records = saved_records()
    assert speed.items.total == records["items"].sum()
    assert speed.items.per_second / speed.throughput == pytest.approx(records["items"].mean())
    for band in speed.items.by_size:
        assert band.samples == ((records["items"] >= band.least) & (records["items"] <= band.most)).sum()
    assert (records["queue"] + records["compute"] <= records["done"] - records["issued"]).all()
    assert any("scaled by 0.5" in warning for warning in speed.warnings)


@pytest.mark.full
def test_other_weights_on_the_node_fail_agreement():
    with node({**SHAPES["ncf"], "seed": 1}) as server:
        (result,) = loadstone.run(config("ncf", mode="accuracy"), nodes=[server.url]).results
    assert codes(result) == ["accuracy_floor"]


@pytest.mark.full
def test_large_samples_go_to_the_stand_in_and_the_result_says_so():
    offload = {"above": 20, "latency_table": {1: "30ms", 101: "130ms"}}
    single = {"SingleStream": {"min_duration": "0s"}}
    (result,) = loadstone.run(config(engine={"offload": offload}, scenarios=single), out="out").results
    records = saved_records("SingleStream")
    large = records["items"] > 20
    assert 0 < large.sum() == result.items.offloaded_samples < len(large)
    assert (records["compute"][large] >= (29 + records["items"][large]) * 0.999e6).all()
    assert any("what-if" in warning for warning in result.warnings)
    with pytest.raises(InputError, match="stand-in gives no real answers"):
        loadstone.run("out/config.yaml", mode="accuracy")


def test_a_pool_with_no_device_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match=r"engine\.offload\.latency_table"):
        loadstone.run(config(engine={"offload": {"above": 20}}))


@needs_gpu
@pytest.mark.parametrize("nodes", [{}, {"local": 1}], ids=["local", "node"])
def test_offloading_to_a_gpu_keeps_the_answers(nodes):
    assert (
        cli(
            "run", write_config(config(mode="both", nodes=nodes, engine={"offload": {"above": 20}})), "--out", "out"
        ).returncode
        == 0
    )
    assert saved_result()["items"]["offloaded_samples"] > 0
    assert saved_result()["settings"]["model"]["pool"][0] == "cuda:0"


FAULTS = {
    "the id 40 at [0, 0], outside its table's 0 to 39": {"candidate": [[40, 0]]},
    "the id -3": {"sparse": [[0, 0, 0, 0, 0, 0, -3]]},
    "'history' is empty": {"history": [[[-1, -1]] * 5]},
    "one or more items": {"candidate": np.zeros((0, 2)), "sparse": np.zeros((0, 7))},
}


def faulty(changes):
    sample = {"history": np.zeros((1, 5, 2)), "candidate": [[0, 0]], "sparse": [[0] * 7]} | changes
    return {name: np.array(values, np.int32) for name, values in sample.items()}


def test_a_bad_request_is_named_on_a_node():
    with node(SHAPES["din"]) as server:
        for fault, changes in FAULTS.items():
            inputs = [
                {"name": name, "datatype": "INT32", "shape": array.shape, "data": array.tolist()}
                for name, array in faulty(changes).items()
            ]
            reply = exchange(server.url, post("/v2/models/din/infer", {"inputs": inputs}))
            assert reply.status == 400 and fault in reply.json()["error"]


@pytest.mark.parametrize("fault", list(FAULTS)[:3])
def test_a_bad_sample_is_named_locally(fault):
    np.savez("data.npz", **faulty(FAULTS[fault]))
    done = cli("run", write_config(config("din", dataset={"kind": "npz", "path": "data.npz"})))
    assert done.returncode == 2 and fault in done.stderr and "data.npz, row 0" in done.stderr


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, None),
        ({"dense": 6}, "has the shape"),
        ({"top": [8, 6, 4]}, "another architecture"),
        ({"tables": [{"rows": 29, "count": 2, "lookups": 3}, {"rows": 9}]}, "other rows or lookups"),
        ({"checkpoint": __file__}, "not a whole safetensors file"),
    ],
)
def test_a_checkpoint_must_be_of_this_shape(changes, fault):
    save_file(build_network(loaded("dot").options).state_dict(), "weights.safetensors")
    options = {**SHAPES["dot"], "seed": 5, "device": "cpu", "checkpoint": Path("weights.safetensors"), **changes}
    model = Choice(MODELS, options.pop("kind"), options).create()
    model.resources()
    if fault:
        with pytest.raises(InputError, match=fault):
            model.load()
    else:
        model.load()
        answer = model.instance(Placement("cpu", 1, 1))(model.feed(sample := request(model, 3, 0)))
        np.testing.assert_allclose(answer["probability"], by_numpy("dot", sample), atol=1e-5)


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("nodes", [{}, {"nodes.local": 2}], ids=["local", "nodes"])
@pytest.mark.parametrize("preset", [*PRESETS, "dlrm-criteo"])
def test_each_preset_is_valid(preset, nodes):
    summary = loadstone.run(
        preset, duration="1s", overrides={**nodes, **({} if "criteo" in preset else {"dataset.count": 32})}
    )
    assert [result.reasons for result in summary.results] == [[]] * 6
