"""Real Triton and MLServer, with the answers checked."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import loadstone
import peer_servers
from loadstone import InputError, RunError
from peer_servers import TritonModel
from support.runs import cli
from support.servers import also_timed, needs, triton_serving

MIXED = {"half": "FP16 [-1]", "ids": "INT64 [2]", "text": "STRING [1]"}
MODELS = {
    "mixed": TritonModel(
        MIXED,
        {"sum": "FP32 [1]", "length": "INT32 [1]", "same": "STRING [1]"},
        "dict(sum=(half.sum(1) + ids.sum(1)).astype('f4')[:, None], "
        "length=np.vectorize(len)(text).astype('i4'), same=text)",
        max_batch=4,
    ),
    "colours": TritonModel(
        {"picture": "FP32 [1, 3, 8, 8]"}, {"scores": "FP32 [1, 3]"}, "dict(scores=picture.mean((2, 3)))"
    ),
    "slow": TritonModel({"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "dict(y=x)", seconds=0.01),
    "chain": TritonModel({"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "{}", step="slow"),
    "cached": TritonModel({"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "dict(y=x)", seconds=0.01, cached=True),
}
both = pytest.mark.parametrize("transport", ["http", "grpc"])


triton = triton_serving(MODELS)


def nodes(ports, transport, model, **options):
    return {"urls": getattr(ports, transport), "protocol": f"triton-{transport}", "model": model, **options}


def jsonl(*lines, **options):
    Path("d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return {"kind": "jsonl", "path": "d.jsonl", **options}


@pytest.mark.parametrize(
    ("transport", "options"),
    [("http", {"compression": "gzip", "batch": 3}), ("grpc", {"compression": "deflate", "version": "1"})],
)
def test_halves_strings_and_open_shapes(triton, transport, options):
    lines = [{"half": [0.5] * 3, "ids": [n, 2], "text": ["é" * n], "s": n + 3.5, "l": 2 * n} for n in range(1, 6)]
    dataset = jsonl(*lines, expected={"sum": "s", "length": "l"})
    (result,) = loadstone.run(
        {"dataset": dataset, "nodes": nodes(triton, transport, "mixed", **options)}, mode="accuracy"
    ).results
    assert result.accuracy == {"match": 100, "coverage": 100}


@both
def test_images_go_to_a_model_of_fixed_batch_under_other_names(triton, transport):
    for number, colour in enumerate(["red", "lime", "blue"]):
        Path(f"images/{number}").mkdir(parents=True)
        Image.new("RGB", (20, 20), colour).save(f"images/{number}/a.png")
    dataset = {"kind": "imagenet", "path": "images", "preprocess": {"size": 8}}
    (result,) = loadstone.run(
        {"dataset": dataset, "nodes": nodes(triton, transport, "colours")}, mode="accuracy"
    ).results
    assert result.accuracy["top1"] == 100


@also_timed
@both
@pytest.mark.parametrize("model", ["slow", "chain"])
def test_a_name_is_enough_and_tritons_statistics_join_the_breakdown(triton, transport, model, timed):
    (point,) = loadstone.sweep({"nodes": nodes(triton, transport, model)}, concurrency=4, requests=40).results
    assert point.valid and point.breakdown_ms["queue"] > 0 and point.breakdown_ms["compute"] >= 10
    if timed:
        assert point.breakdown_ms["queue"] > point.breakdown_ms["compute"] and point.limit.by == "queue"


@both
def test_hits_in_tritons_cache_are_counted(triton, transport):
    config = {"dataset": {"kind": "synthetic", "count": 4}, "nodes": nodes(triton, transport, "cached")}
    (point,) = loadstone.sweep(config, concurrency=1, requests=100).results
    (warning,) = [warning for warning in point.warnings if "hits in the server's response cache" in warning]
    assert float(warning.partition("%")[0]) >= 96


def test_a_whole_url_and_generated_strings(triton):
    assert (
        cli("run", "--node", f"http://{triton.http}/v2/models/mixed/versions/1/infer", "--duration=100ms").returncode
        == 0
    )


@both
def test_ready_made_requests(triton, transport):
    content = {"data": [1, 2]} if transport == "http" else {"contents": {"fp32Contents": [1, 2]}}
    Path("r.json").write_text(
        json.dumps([{"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], **content}]}], indent=1)
    )
    config = {"dataset": {"kind": "requests", "path": "r.json"}, "nodes": nodes(triton, transport, "slow")}
    assert loadstone.run(config, mode="accuracy", out="out").valid
    assert (
        np.float32([1, 2]).tobytes().hex().upper() in Path("out/Offline/accuracy/mlperf_log_accuracy.json").read_text()
    )


@both
def test_an_unknown_model_is_met_with_the_known_ones(triton, transport):
    with pytest.raises(InputError, match=r"no model 'slwo'\. Did you mean 'slow'"):
        loadstone.run({"nodes": nodes(triton, transport, "slwo")})


def test_the_usual_mistakes_are_explained(triton):
    with pytest.raises(RunError, match="may be the HTTP port"):
        loadstone.run({"nodes": nodes(triton, "grpc", "slow", urls=triton.http)})
    with pytest.raises(RunError, match="not the gRPC port"):
        loadstone.run({"nodes": nodes(triton, "http", "slow", urls=triton.grpc)})
    with pytest.raises(InputError, match=r"d\.jsonl:1 .*shape \[1, 3\]"):
        loadstone.run({"dataset": jsonl({"x": [1, 2, 3]}), "nodes": nodes(triton, "grpc", "slow")})
    with pytest.raises(InputError, match="has no version 7"):
        loadstone.run({"nodes": nodes(triton, "http", "slow", version=7)})


def test_mlserver(tmp_path):
    needs("mlserver")
    dataset = jsonl({"x": [1, 2.5], "y": [2, 5]}, expected={"y": "y"})
    with peer_servers.mlserver(tmp_path) as ports:
        for transport in ("http", "grpc"):
            # Its only model is found unasked.
            (result,) = loadstone.run(
                {"dataset": dataset, "nodes": nodes(ports, transport, None)}, mode="accuracy"
            ).results
            assert result.accuracy["match"] == 100
        np.savez("big.npz", x=np.zeros((1, 1_200_000), "f4"))
        with pytest.raises(RunError, match=r"payload, of 4,800,0\d\d bytes, is over a limit"):
            loadstone.run({"dataset": {"kind": "npz", "path": "big.npz"}, "nodes": nodes(ports, "grpc", "doubler")})
