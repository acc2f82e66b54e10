"""The kinds of model that real Triton and MLServer serve: each is driven rightly, or is named at once."""

import json
from pathlib import Path

import pytest
import urllib3

import loadstone
import peer_servers
from loadstone import InputError, RunError
from peer_servers import TritonModel
from support.runs import cli, write_config
from support.servers import needs, triton_serving

pytestmark = pytest.mark.full

PAIR, SAME = {"x": "FP32 [2]"}, {"y": "FP32 [2]"}
MODELS = {
    "merging": TritonModel(PAIR, SAME, "dict(y=x)", max_batch=4, settings=(
        "dynamic_batching {preferred_batch_size: 4 max_queue_delay_microseconds: 200000}"
    )),
    "around_merging": TritonModel(PAIR, SAME, "{}", max_batch=4, step="merging"),
    "corners": TritonModel({"x": "FP32 [-1, 2]"}, {"y": "FP32 [-1, 2]"}, "dict(y=np.stack([x.min(0), x.max(0)]))"),
    "rows": TritonModel({"x": "FP32 [-1, 2]"}, {"y": "FP32 [-1, 1]"}, "dict(y=x.sum(1, keepdims=True))"),
    "clicks": TritonModel(
        {"dense": "FP32 [-1, 3]", "sparse": "INT32 [-1, 2]"}, {"p": "FP32 [-1, 1]"}, "dict(p=dense[:, :1].copy())"
    ),
    "positives": TritonModel(PAIR, {"y": "FP32 [-1, 1]"}, "dict(y=x[x > 0].reshape(1, -1, 1))", max_batch=1),
    "shifted": TritonModel(
        PAIR | {"shift": "FP32 [1]"}, SAME, "dict(y=x + given.get('shift', 0))", max_batch=2, optional=("shift",)
    ),
    "brain_output": TritonModel(PAIR, SAME | {"hidden": "BF16 [2]"}, "dict(y=x)"),
    "brain_input": TritonModel({"x": "BF16 [2]"}, SAME, "{}"),
    "stateful": TritonModel(PAIR, SAME, "dict(y=x)", settings="sequence_batching {}"),
    "around_stateful": TritonModel(PAIR, SAME, "{}", step="stateful"),
    "streaming": TritonModel(PAIR, SAME, "{}", settings="model_transaction_policy {decoupled: true}"),
    "broken": TritonModel(PAIR, SAME, "this is not Python !"),
    "misconfigured": TritonModel(PAIR, SAME, "{}", settings="no_such_setting: 1"),
}  # fmt: skip
both = pytest.mark.parametrize("transport", ["http", "grpc"])


triton = triton_serving(MODELS)


def nodes(ports, transport, model, **options):
    address = getattr(ports, transport)
    return {"urls": address, "protocol": f"triton-{transport}", "model": model, "ready_timeout": "5s", **options}


def scored(nodes, *lines):
    Path("d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    dataset = {"kind": "jsonl", "path": "d.jsonl", "expected": {"y": "y"}}
    (result,) = loadstone.run({"dataset": dataset, "nodes": nodes}, mode="accuracy").results
    assert result.valid
    return result


@both
def test_the_batches_that_triton_formed_are_reported(triton, transport):
    config = {"nodes": nodes(triton, transport, "merging")}
    together, alone = loadstone.sweep(config, concurrency=[4, 1], requests=12, warmup=0).results
    assert sorted([alone.mean_batch, together.mean_batch]) == [1, 4]


def test_the_batch_size_is_printed_but_not_for_an_ensemble(triton):
    def printed(model):
        config = write_config({"nodes": nodes(triton, "http", model)})
        return " ".join(cli("sweep", config, "--concurrency=4", "--requests=12").stdout.split())

    assert "mean batch size at each point was 4" in printed("merging")
    config = {"nodes": nodes(triton, "http", "around_merging")}
    assert loadstone.sweep(config, concurrency=4, requests=12).results[0].mean_batch is None


@both
def test_a_model_that_does_not_batch_answers_any_number_of_rows(triton, transport):
    lines = [{"x": [[1, 6], [4, 2], [3, 9]], "y": [[1, 2], [4, 9]]}, {"x": [5, 7], "y": [[5, 7], [5, 7]]}]
    result = scored(nodes(triton, transport, "corners"), *lines)
    assert result.accuracy["match"] == 100 and result.items is None


def test_its_generated_sample_is_one_row_and_says_so(triton):
    (point,) = loadstone.sweep({"nodes": nodes(triton, "http", "corners")}, concurrency=1, requests=5).results
    assert point.valid and any("dataset.inputs.x.shape=[1, 2]" in warning for warning in point.warnings)


@pytest.mark.parametrize("options", [{"batch": 2}, {"batch_axis": "first"}])
def test_its_rows_are_items_where_the_user_says_so(triton, options):
    x, y = ([1, 2], 3) if "batch" in options else ([[1, 2], [3, 4]], [3, 7])
    result = scored(nodes(triton, "http", "rows", **options), {"x": x, "y": y}, {"x": x, "y": y})
    assert result.accuracy["match"] == 100 and result.items.total == 2 * result.counts.ok


def test_its_rows_are_a_recommenders_candidates(triton):
    model = {"kind": "dlrm", "tables": [{"count": 2, "rows": 50}], "dense": 3, "bottom": [4], "top": [4]}
    config = {
        "model": model,
        "dataset": {"kind": "recommendation", "items": 6},
        "nodes": nodes(triton, "http", "clicks"),
    }
    (point,) = loadstone.sweep(config, concurrency=1, requests=5).results
    assert point.valid and point.items.total == 30


@pytest.mark.parametrize(("transport", "binary"), [("http", True), ("http", False), ("grpc", True), ("grpc", False)])
def test_finding_nothing_is_an_answer(triton, transport, binary):
    lines = [{"x": [1, 2], "y": [[1], [2]]}, {"x": [-1, -2], "y": []}, {"x": [-1, 3], "y": [[3]]}]
    result = scored(nodes(triton, transport, "positives", binary=binary), *lines)
    assert result.accuracy["match"] == 100 and not any("was empty" in warning for warning in result.warnings)


def test_a_first_reply_of_nothing_is_pointed_out(triton):
    result = scored(nodes(triton, "http", "positives"), {"x": [-1, -2], "y": []})
    assert any("first reply was empty" in warning for warning in result.warnings)


@both
def test_an_optional_input_is_sent_only_if_the_data_has_it(triton, transport):
    for line in ({"x": [1, 2], "y": [1, 2]}, {"x": [1, 2], "shift": [10], "y": [11, 12]}):
        assert scored(nodes(triton, transport, "shifted"), line).accuracy["match"] == 100


@both
def test_a_bfloat16_output_can_be_left_out(triton, transport):
    config = {"nodes": nodes(triton, transport, "brain_output", outputs=["y"])}
    (point,) = loadstone.sweep(config, concurrency=1, requests=5).results
    assert point.valid and not any("Nothing says" in warning for warning in point.warnings)


@both
@pytest.mark.parametrize(
    ("model", "error", "words"),
    [
        ("brain_output", InputError, r"output 'hidden' is BF16.*nodes.outputs: \[y\]"),
        ("brain_input", InputError, "input 'x' is BF16"),
        ("stateful", InputError, "'stateful' is a sequence model"),
        ("around_stateful", InputError, "'stateful' is a sequence model"),
        ("streaming", InputError, "'streaming' is a decoupled model"),
        ("broken", RunError, "'broken' failed to load.*SyntaxError"),
        ("misconfigured", RunError, "'misconfigured' is in its repository, but is not loaded"),
    ],
)
def test_what_cannot_be_driven_is_named(triton, transport, model, error, words):
    with pytest.raises(error, match=words):
        loadstone.run({"nodes": nodes(triton, transport, model)})


def test_requests_that_carry_their_own_sequence_are_sent(triton):
    request = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}],
        "parameters": {"sequence_id": 7, "sequence_start": True, "sequence_end": True},
    }
    Path("r.json").write_text(json.dumps(request))
    config = {"dataset": {"kind": "requests", "path": "r.json"}, "nodes": nodes(triton, "http", "stateful")}
    assert loadstone.sweep(config, concurrency=1, requests=5).valid


def test_mlservers_column_is_the_vector_that_it_declared(tmp_path):
    needs("mlserver")
    with peer_servers.mlserver(tmp_path, declared=True) as ports:
        request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
        reply = urllib3.request("POST", f"http://{ports.http}/v2/models/doubler/infer", json=request).json()
        assert reply["outputs"][0]["shape"] == [1, 1]
        for transport in ("http", "grpc"):
            assert scored(nodes(ports, transport, "doubler"), {"x": 1.5, "y": 3}).accuracy["match"] == 100
