"""Whole runs against endpoints as people write them, in real Flask and FastAPI."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from flask import Flask, request
from PIL import Image

import loadstone
import peer_servers
from loadstone import InputError, RunError
from support.nodes import node
from support.runs import cli, write_config
from support.servers import flask_server, needs

pytestmark = pytest.mark.full

COLOURS = ["red", "lime", "blue"]
FASTAPI_ROUTES = """
from typing import Annotated
from fastapi import FastAPI, Form, Query, UploadFile
from pydantic import BaseModel

app = FastAPI()

class Rows(BaseModel, extra="forbid"):
    rows: list[list[float]]
    scale: int

@app.put("/sums")
def sums(body: Rows):
    return {"results": [{"y": body.scale * sum(row)} for row in body.rows], "model": "m"}

@app.get("/sum/{name}")
def total(name: str, x: Annotated[list[float], Query()]):
    return {"y": len(name) * sum(x), "name": name}

@app.post("/form")
def form(name: Annotated[str, Form()], x: Annotated[list[float], Form()]):
    return [len(name) * sum(x)]

@app.post("/upload")
async def upload(file: UploadFile):
    assert (file.content_type, file.filename[-4:]) == ("image/png", ".png")
    return {"size": len(await file.read())}
"""


def accuracy(dataset, nodes, **sections):
    (result,) = loadstone.run({"dataset": dataset, "nodes": nodes, **sections}, mode="accuracy").results
    assert result.valid
    return result.accuracy


@pytest.fixture
def images():
    for number, colour in enumerate(COLOURS):
        Path(f"images/{number}").mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(f"images/{number}/{colour}.png")
    return {"kind": "imagenet", "path": "images"}


@pytest.fixture
def sums():
    lines = [{"name": "é&", "x": [1, 2.5], "y": 7}, {"name": "a?", "x": [0, -1], "y": -2}]
    Path("d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return {"kind": "jsonl", "path": "d.jsonl", "expected": {"y": "y"}}


def channel_means(content):
    return np.asarray(Image.open(io.BytesIO(content))).mean((0, 1)).tolist()


@pytest.fixture(scope="module")
def flask():
    app = Flask(__name__)
    text = {"dtype": "DT_STRING", "tensor_shape": {"unknown_rank": True}}
    signatures = {"serving_default": {"inputs": {"input": text}}}

    @app.post("/upload")
    def upload():
        return {"top": [{"id": int(np.argmax(channel_means(request.files["photo"].read())))}], "took_ms": 1}

    @app.post("/predictions/net")
    def by_class():
        assert request.mimetype == "image/png"
        return dict(enumerate(channel_means(request.data)))

    @app.post("/base64")
    def inline():
        if request.json["key"] != "open-sesame":
            return {"detail": f"bad key {request.json['key']}"}, 403
        return channel_means(base64.b64decode(request.json["image"], validate=True))

    @app.get("/v1/models/m/metadata")
    def metadata():
        return {"metadata": {"signature_def": {"signature_def": signatures}}}

    @app.post("/v1/models/m:predict")
    def predict():
        return {"predictions": [channel_means(base64.b64decode(row["b64"])) for row in request.json["instances"]]}

    @app.post("/v2/models/m/infer")
    def detect():
        (tensor,) = request.json["inputs"]
        assert tensor["shape"] == [1, 2]
        found = [value for value in tensor["data"] if value > 0]
        return {"outputs": [{"name": "y", "datatype": "FP32", "shape": [len(found)], "data": found}]}

    with flask_server(app) as url:
        yield url


@pytest.fixture(scope="module")
def fastapi(tmp_path_factory):
    needs("kserve")
    with peer_servers.fastapi(tmp_path_factory.mktemp("fastapi"), FASTAPI_ROUTES) as url:
        yield url


@pytest.mark.parametrize(
    ("route", "keys"),
    [
        ("/upload", {"body_format": "multipart", "body": {"photo": "{image}"}, "expect": {"key": "top[0].id"}}),
        ("/predictions/net", {"body_format": "raw", "expect": {"key": "ranked()"}}),
        ("/base64", {"body": {"image": "{file}", "key": {"env": "KEY"}}}),
        ("/v1/models/m:predict", {}),
    ],
)
def test_images_go_as_their_files_and_are_scored(flask, images, route, keys, monkeypatch):
    monkeypatch.setenv("KEY", "open-sesame")
    assert accuracy(images, {"urls": flask + route, **keys})["top1"] == 100


def test_a_tables_images_go_as_their_files(flask, images):
    Path("t.csv").write_text("picture,label\n" + "".join(f"images/{n}/{c}.png,{n}\n" for n, c in enumerate(COLOURS)))
    keys = {"body_format": "multipart", "body": {"photo": "{picture}"}, "expect": {"key": "top[0].id"}}
    assert accuracy({"kind": "table", "path": "t.csv"}, {"urls": f"{flask}/upload", **keys})["top1"] == 100


def test_a_secret_in_the_body_is_neither_saved_nor_printed(flask, images, monkeypatch):
    nodes = {"urls": f"{flask}/base64", "body": {"image": "{file}", "key": {"env": "KEY"}}}
    config = write_config({"dataset": images, "nodes": nodes, "mode": "accuracy"})
    monkeypatch.setenv("KEY", "open-sesame")
    assert cli("run", config, "--out=out").returncode == 0
    assert not any(b"open-sesame" in file.read_bytes() for file in Path("out").rglob("*.*"))
    monkeypatch.setenv("KEY", "shut-barley")
    said = " ".join(cli("run", "out/config.yaml").stderr.split())
    assert "bad key [hidden]" in said and "barley" not in said


def test_outputs_that_are_no_batch_need_the_users_word(flask):
    Path("d.jsonl").write_text('{"x": [1, 2], "y": [1, 2]}\n{"x": [-1, -2], "y": []}')
    dataset, nodes = {"kind": "jsonl", "path": "d.jsonl", "expected": {"y": "y"}}, {"urls": f"{flask}/v2/models/m"}
    with pytest.raises(RunError, match=r"nodes\.batch_axis: none"):
        accuracy(dataset, nodes)
    assert accuracy(dataset, nodes | {"batch_axis": "none"})["match"] == 100


@pytest.mark.parametrize("protocol", ["kserve-http", "mlperf-json"])
def test_our_own_node_may_find_nothing(protocol):
    Path("finder.py").write_text(
        "import loadstone\n"
        "class Finder(loadstone.Model):\n"
        "    def predict(self, batch):\n"
        "        return {'y': batch['x'][batch['x'] > 0][None]}\n"
    )
    Path("d.jsonl").write_text('{"x": [-1, -2]}\n{"x": [1, 2]}\n{"x": [1, -2]}')
    with node("finder.py:Finder", engine={"max_batch": 1}) as server:
        config = {"dataset": {"kind": "jsonl", "path": "d.jsonl"}, "nodes": {"urls": server.url, "protocol": protocol}}
        (result,) = loadstone.run(config, mode="accuracy").results
    assert (result.valid, result.counts.ok, result.mean_batch) == (True, 3, 1)


@pytest.mark.parametrize(
    ("route", "keys"),
    [
        ("/sums", {"method": "PUT", "body": {"rows": ["{x}"], "scale": 2}, "expect": {"key": "results.y"}}),
        ("/sums", {"method": "PUT", "body": {"rows": ["{x}"], "scale": 2}, "expect": {"key": "results.y"}, "batch": 2}),
        ("/sum/{name}", {"method": "GET"}),
        ("/form", {"body_format": "multipart"}),
    ],
)
def test_fastapi_routes_are_scored(fastapi, sums, route, keys):
    assert accuracy(sums, {"urls": fastapi + route, **keys})["match"] == 100


def test_fastapi_is_sent_ready_made_files(fastapi, images):
    dataset = {"kind": "requests", "path": "images/*/*.png"}
    nodes = {"urls": f"{fastapi}/upload", "body_format": "multipart", "expect": {"key": "size"}}
    assert loadstone.run({"dataset": dataset, "nodes": nodes}, mode="accuracy", out="out").valid
    logged = json.loads(Path("out/Offline/accuracy/mlperf_log_accuracy.json").read_text())
    sizes = [file.stat().st_size for file in Path("images").rglob("*.png")]
    assert sorted(int(bytes.fromhex(entry["data"])) for entry in logged) == sorted(sizes)


@pytest.mark.parametrize(
    ("route", "keys", "error", "words"),
    [
        ("/sums", {}, RunError, r"takes no POST at /sums\. Set nodes\.method"),
        ("/sums", {"method": "PUT"}, RunError, r"\"rows\".*went as application/json\. nodes\.body lays"),
        ("/form/", {}, RunError, "It redirects /form/"),
        ("/form", {"body_format": "multipart", "headers": {"content-type": "a/b"}}, InputError, "boundary"),
    ],
)
def test_the_usual_mistakes_are_explained(fastapi, sums, route, keys, error, words):
    with pytest.raises(error, match=words):
        accuracy(sums, {"urls": fastapi + route, "protocol": "http", **keys})
