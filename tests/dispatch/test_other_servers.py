"""TF Serving, Vertex and a team's own endpoint, as local stand-ins over real sockets."""

import base64
import itertools
import json
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from flask import Flask, Response, request

import loadstone
from loadstone import InputError, Placement, RunError
from loadstone.protocols import tfserving_grpc, vertex
from loadstone.protocols.tf_tensors import fill_proto, from_proto
from loadstone_suts.bert.model import Bert
from support.nodes import certificates
from support.runs import DISTILBERT, cli, write_config
from support.servers import flask_server, grpc_server
from support.tfrecords import framed

ENDPOINT = "projects/p/locations/l/endpoints/1"
FEW = {"Offline": {"min_duration": "0s", "min_queries": 8}}


@pytest.fixture
def doubled():
    Path("d.jsonl").write_text('{"x": [1, 2.5], "y": [2, 5]}\n{"x": [0, -1], "y": [0, -2]}\n')
    return {"kind": "jsonl", "path": "d.jsonl", "expected": {"y": "y"}}


def matches(dataset, **nodes):
    return loadstone.run({"dataset": dataset, "nodes": nodes}, mode="accuracy").results[0].accuracy["match"] == 100


def tf_rest(seen):
    app = Flask(__name__)
    info = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": "-1"}, {"size": "2"}]}}
    signatures = {"twice": {"inputs": {"x": info}, "outputs": {"y": info}}}
    app.get("/v1/models/m/labels/canary", endpoint="status")(lambda: {"model_version_status": [{"state": "AVAILABLE"}]})
    app.get("/v1/models/m/labels/canary/metadata")(
        lambda: {"metadata": {"signature_def": {"signature_def": signatures}}}
    )
    app.errorhandler(404)(lambda error: ({"error": "Could not find any versions of model"}, 404))

    @app.post("/v1/models/m/labels/canary:predict")
    def predict():
        seen.append(request.json)
        key, values = (
            ("predictions", request.json["instances"])
            if "instances" in request.json
            else ("outputs", request.json["inputs"]["x"])
        )
        return {key: (2 * np.array(values)).tolist()}

    return app


@pytest.mark.parametrize(
    ("layout", "payload"), [("rows", {"instances": [[1, 2.5]]}), ("columns", {"inputs": {"x": [[1, 2.5]]}})]
)
def test_tf_serving_rest(doubled, layout, payload):
    with flask_server(tf_rest(seen := [])) as url:
        assert matches(doubled, urls=f"{url}/v1/models/m/labels/canary:predict", signature="twice", layout=layout)
    assert seen[0] == {"signature_name": "twice", **payload}


def test_tf_servings_unknown_model_and_signature(doubled):
    with flask_server(tf_rest([])) as url:
        with pytest.raises(InputError, match="no such model"):
            matches(doubled, urls=url, protocol="tfserving-rest", model="other")
        with pytest.raises(InputError, match=r"Set nodes\.signature to one of: twice"):
            matches(doubled, urls=url, protocol="tfserving-rest", model="m", version="canary")


def test_tfrecords_go_as_base64_in_batches():
    app, seen = Flask(__name__), []
    app.post("/v1/models/m:predict")(lambda: seen.append(request.json) or {"predictions": ["a", "b"]})
    Path("part-0.tfrecord").write_bytes(framed(b"\xff\x00", b"\x80"))
    with flask_server(app) as url:
        config = {
            "dataset": {"kind": "tfrecord", "path": "part-*", "batch": 2},
            "nodes": {"urls": f"{url}/v1/models/m"},
        }
        assert loadstone.run(config, mode="accuracy").valid
    assert [base64.b64decode(row["b64"]) for row in seen[0]["instances"]] == [b"\xff\x00", b"\x80"]


def tf_predict(forward, seen):
    def predict(body, context):
        asked, reply = tfserving_grpc.messages().PredictRequest.FromString(body), tfserving_grpc.messages().Reply()
        seen.append((asked.model_spec, dict(context.invocation_metadata())))
        for name, array in forward({name: from_proto(name, asked.inputs[name]) for name in asked.inputs}).items():
            fill_proto(reply.outputs[name], array)
        return reply.SerializeToString()

    return predict


def test_tf_serving_grpc_with_tls_and_metadata(doubled, monkeypatch):
    certificates("served.test")
    monkeypatch.setenv("KEY", "a-secret-key")
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")
    pem, seen = Path("node.pem").read_bytes(), []
    with grpc_server(
        grpc.ssl_server_credentials([(pem, pem)]), Predict=tf_predict(lambda inputs: {"y": 2 * inputs["x"]}, seen)
    ) as address:
        options = {
            "tls": {"ca": "ca.pem", "server_name": "served.test"},
            "headers": {"x-api-key": {"env": "KEY"}, "grpc-destination": "1-2"},
        }
        assert matches(doubled, urls=f"grpcs://{address}", protocol="tfserving-grpc", model="m", version=3, **options)
    spec, metadata = seen[0]
    assert (spec.name, spec.version.value, metadata["x-api-key"], metadata["grpc-destination"]) == (
        "m",
        3,
        "a-secret-key",
        "1-2",
    )


@pytest.mark.full
def test_squad_is_scored_through_other_names():
    bert = Bert(Bert.Options(name=DISTILBERT, device="cpu", runtime="torch"))
    bert.resources()
    bert.load()
    run = bert.instance(Placement("cpu", 1, 1))

    def forward(inputs):
        outputs = run({"input_ids": inputs["ids"], "attention_mask": inputs["input_mask"]})
        return {"first": outputs["start_logits"], "last": outputs["end_logits"]}

    with grpc_server(Predict=tf_predict(forward, [])) as address:
        config = {
            "dataset": {"kind": "squad", "limit": 3, "tokenizer": DISTILBERT},
            "bind": {"inputs": {"ids": "input_ids"}, "outputs": {"start_logits": "first", "end_logits": "last"}},
            "nodes": {"urls": address, "protocol": "tfserving-grpc", "model": "bert", "max_in_flight": 1},
        }
        assert loadstone.run(config, mode="accuracy", duration="1s").results[0].accuracy["f1"] > 80


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [("UNAUTHENTICATED", RunError, "refused our credentials"), (None, RunError, "timeout: no reply within")],
)
def test_a_grpc_fault_is_explained(code, error, words):
    def faulty(body, context):
        if code:
            context.abort(grpc.StatusCode[code], "no")
        given_up = threading.Event()
        if context.add_callback(given_up.set):
            given_up.wait(20)

    timeout = "20s" if code else "1s"
    with grpc_server(Predict=faulty) as address, pytest.raises(error, match=words):
        loadstone.run({"nodes": {"urls": address, "protocol": "vertex-grpc", "model": ENDPOINT, "timeout": timeout}})


def twice(document):
    if "instances" in document:
        return {"predictions": [{"y": [2 * value for value in row]} for row in document["instances"]]}
    (tensor,) = document["inputs"]
    return {"outputs": [tensor | {"name": "y", "data": [2 * value for value in tensor["data"]]}]}


@pytest.mark.full
@pytest.mark.parametrize("method", ["predict", "rawPredict"])
def test_vertex(doubled, method):
    from google.protobuf.json_format import MessageToDict, ParseDict

    app, messages = Flask(__name__), vertex.messages()
    app.post(f"/v1/{ENDPOINT}:{method}")(lambda: twice(request.json))

    def predict(body, context):
        assert dict(context.invocation_metadata())["x-goog-request-params"] == f"endpoint={ENDPOINT}"
        return ParseDict(
            twice(MessageToDict(messages.PredictRequest.FromString(body))), messages.Reply()
        ).SerializeToString()

    def raw(body, context):
        reply = twice(json.loads(messages.RawPredictRequest.FromString(body).http_body.data))
        return messages.HttpBody(data=json.dumps(reply).encode()).SerializeToString()

    with flask_server(app) as url, grpc_server(Predict=predict, RawPredict=raw) as address:
        assert matches(doubled, urls=f"{url}/v1/{ENDPOINT}:{method}")
        assert matches(doubled, urls=address, protocol="vertex-grpc", model=ENDPOINT, raw_predict=method != "predict")


def test_google_tokens_are_renewed_during_a_run_and_never_saved(monkeypatch):
    app, numbers, seen = Flask(__name__), itertools.count(), []
    app.post("/token", endpoint="token")(lambda: {"access_token": f"secret-token-{next(numbers)}", "expires_in": 1})
    app.post(f"/v1/{ENDPOINT}:predict")(lambda: seen.append(request.authorization.token) or {"predictions": [1]})
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # Should the library ever ask anyone else, it meets a closed port.
    for name, value in {
        "NO_GCE_CHECK": "true",
        "HTTPS_PROXY": "http://127.0.0.1:1",
        "HTTP_PROXY": "http://127.0.0.1:1",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.lower(), value)
    with flask_server(app) as url:
        account = {
            "type": "service_account",
            "client_email": "a@p.test",
            "token_uri": f"{url}/token",
            "private_key": key.decode(),
        }
        Path("key.json").write_text(json.dumps(account))
        config = write_config({"nodes": {"urls": f"{url}/v1/{ENDPOINT}:predict", "google_credentials": "key.json"}})
        done = cli("sweep", config, "--qps=20", "--duration=2s", "--out=out")
    assert done.returncode == 0 and len(set(seen[-40:])) > 1
    assert (
        not any(b"secret-token" in file.read_bytes() for file in Path("out").rglob("*.*"))
        and "secret-token" not in done.stderr
    )


@pytest.fixture
def own():
    app = Flask(__name__)
    app.post("/score/", endpoint="score")(lambda: ({"result": {"label": request.json["text"]}}, 201))
    app.post("/stream", endpoint="stream")(lambda: Response("data: 1\n\n", mimetype="text/event-stream"))
    app.post("/small", endpoint="small")(lambda: ("too large", 413))
    Path("r.jsonl").write_text('{"text": "a"}\r\n\r\n{"text": "a longer one"}\r\n', "utf-8-sig")
    with flask_server(app) as url:
        yield lambda path, **expect: {
            "dataset": {"kind": "requests", "path": "r.jsonl"},
            "nodes": {"urls": url + path, "protocol": "http", "expect": expect},
            "scenarios": FEW,
        }


def test_an_endpoint_of_ones_own_is_judged_by_expect(own, monkeypatch):
    assert loadstone.run(own("/score/?lang=en", status=201, key="result.label"), out="out").valid
    monkeypatch.setenv("LOADSTONE_QUERY_LANG", "en")
    assert loadstone.run("out/config.yaml").valid


@pytest.mark.parametrize(
    ("path", "expect", "words"),
    [
        ("/score/", {}, "HTTP 201"),
        ("/score/", {"status": [200, 201], "key": "answer"}, "has no `answer`"),
        ("/nowhere", {}, "no such route or model as /nowhere"),
        ("/stream", {}, "event stream"),
        ("/small", {}, "payload, of 24 bytes, is over a limit"),
    ],
)
def test_what_is_no_success_is_explained_before_timing(own, path, expect, words):
    with pytest.raises(RunError, match=words):
        loadstone.run(own(path, **expect))
