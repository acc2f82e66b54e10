"""No secret reaches a message or a file, whether a server echoes it or a config has it in the wrong place."""

import base64
import html
import json
import logging
import traceback
from pathlib import Path
from urllib.parse import quote, quote_plus

import grpc
import pytest
import yaml
from flask import Flask, request
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import loadstone
from loadstone import InputError
from loadstone.cli.app import app
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.network import Nodes
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.redaction import SECRETS, Secrets
from loadstone.dispatch.remote_node import connect
from support.runs import cli
from support.servers import flask_server, grpc_server

KEY = "Zq81xLm4Tt"
ESCAPES = {
    "as it is": lambda text: text,
    "json": lambda text: json.dumps(text)[1:-1],
    "php json": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "every character as json": lambda text: "".join(f"\\u{ord(char):04X}" for char in text),
    "url": lambda text: quote(text, safe=""),
    "url in lower case": lambda text: quote(text, safe="").lower(),
    "form": quote_plus,
    "html": html.escape,
    "every character as html": lambda text: "".join(f"&#{ord(char)};" for char in text),
    "bytes": lambda text: repr(text.encode())[2:-1],
}


@pytest.fixture(autouse=True)
def _forget_secrets(monkeypatch):
    monkeypatch.setattr(SECRETS, "_traces", Secrets()._traces)


def hiding(value, name="x-api-key"):
    secrets = Secrets()
    secrets.add(value, name)
    return secrets.hide


@pytest.mark.parametrize(
    "secret", ["ab/cd+Zq81xLm4Tt==", "k9Xw2p", "k9/", "q7", "a<b>&\"c'\\d", "100%41\\n&lt;z", "pa ss+w\xf6rd"]
)
def test_a_secret_is_masked_under_any_two_escapings(secret):
    hide = hiding(secret)
    for inner_name, inner in ESCAPES.items():
        for outer_name, outer in ESCAPES.items():
            echo = f"Denied ({outer(inner(secret))}) today"
            assert hide(echo) == "Denied ([hidden]) today", (inner_name, outer_name)


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=3), st.sampled_from(list(ESCAPES)))
def test_any_secret_is_masked(secret, escape):
    assert hiding(secret)(f"\u2192 {ESCAPES[escape](secret)} \u2190") == "\u2192 [hidden] \u2190"


@pytest.mark.parametrize("secret", ["ab/cd+Zq81xLm4Tt==", "k9Xw2p", "???>>>~~~k9"])
@pytest.mark.parametrize("before", ["", "u", "u:", "me:"])
def test_base64_and_hex_are_masked_at_any_offset(secret, before):
    raw = f"{before}{secret};".encode()
    for echo in (base64.b64encode(raw).decode(), base64.urlsafe_b64encode(raw).decode(), raw.hex().upper()):
        start, mask, end = hiding(secret)(echo).partition("[hidden]")
        assert mask and len(start) <= 2 * len(before) and len(end) <= 4


@pytest.mark.parametrize("escape", ["as it is", "php json", "url", "every character as json"])
def test_a_secret_that_was_cut_short_is_masked(escape):
    secret = "Qz/Wv+Xk81yJm4Tp=="
    hide, echo = hiding(secret), ESCAPES[escape](secret)
    for length in range(len(ESCAPES[escape](secret[:2])), len(echo)):
        for text in (f"starts {echo[:length]}", f"starts {echo[:length].encode()!r}."):
            before, mask, stump = hide(text).partition("[hidden]")
            assert mask and before in ("starts ", "starts b'") and len(stump.rstrip("'.")) <= 6, text
    assert hide(f"ends with {secret[-9:]}") == "ends with [hidden]"


@pytest.mark.parametrize(
    ("value", "echo", "expected"),
    [
        ("Bearer k9Xw2p", "Bearer token k9Xw2p has expired", "Bearer token [hidden] has expired"),
        ("Basic " + base64.b64encode(b"me:k9Xw").decode(), "wrong password k9Xw", "wrong password [hidden]"),
        ("theme=dark; session=k9Xw2", "nobody has k9Xw2", "nobody has [hidden]"),
        ("1", "X-Api-Key: 1, or {'key': '1'}", "X-Api-Key: [hidden], or {'key': '[hidden]'}"),
    ],
)
def test_the_part_that_a_server_parses_out_is_masked(value, echo, expected):
    assert hiding(value)(echo) == expected


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_reply_in_utf_16_is_masked(encoding):
    endpoint = Endpoint("http://127.0.0.1:1", Nodes(headers={"x-api-key": KEY}))
    body = f"no {KEY} here".encode(encoding)
    assert endpoint.redact(body.decode()) == "no [hidden] here"
    assert endpoint.redact(repr(body)) == "b'no [hidden] here'"


def test_short_and_public_values_leave_messages_readable():
    headers = {"x-version": 1, "x-flag": "a", "x-mode": "on", "x-tier": "test", "accept": "application/json"}
    endpoint = Endpoint("http://127.0.0.1:1", Nodes(headers=headers, path="/score?lang=en&k=10&n=501"))
    for message in (
        "no reply within 1 s",
        "HTTP 501: HTTP/1.1 to 127.0.0.1 has shape [1, 10], but a connection needs 1 item",
        "the latest content length is not application/json",
    ):
        assert endpoint.redact(message) == message


def test_metadata_that_echoes_a_secret_is_masked(caplog):
    server = Flask(__name__)
    server.post("/getname/", endpoint="name")(lambda: {"name": f"for {request.headers['x-api-key']}"})
    server.get("/v2/models", endpoint="index")(lambda: {"models": ["b\x1b[2J", request.headers["x-api-key"]]})
    with flask_server(server) as url:
        assert connect(url, Nodes(protocol="mlperf-json", headers={"x-api-key": KEY}), None).name == "for [hidden]"
        with pytest.raises(InputError, match=r"It has b \[2J, \[hidden\]\.$") as caught:
            connect(url, Nodes(headers={"x-api-key": KEY}), None)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    logging.getLogger("loadstone").warning("A plugin says %s", KEY)
    assert caplog.messages[-1] == "A plugin says [hidden]"


@pytest.mark.full
def test_grpc_details_are_masked():
    def refuse(body, context):
        context.abort(grpc.StatusCode.INTERNAL, quote(dict(context.invocation_metadata())["x-api-key"], safe=""))

    with grpc_server(Predict=refuse) as address, pytest.raises(loadstone.RunError, match=r"INTERNAL: \[hidden\]"):
        model = "projects/p/locations/l/endpoints/1"
        nodes = {"urls": address, "protocol": "vertex-grpc", "model": model, "headers": {"x-api-key": "k9/w2"}}
        loadstone.run({"nodes": nodes})


def test_a_query_is_sent_but_neither_saved_nor_printed():
    server, queries = Flask(__name__), set()

    @server.post("/score")
    def score():
        queries.add(request.query_string.decode())
        if Path("out/Offline").exists():
            return {"error": f"{request.args['pwd']} in {request.url}"}, 500
        return {"y": 1}

    query = f"pwd=a%2F{KEY}&lang=k9Xw2p"
    with flask_server(server) as url:
        done = cli("run", "--protocol=http", f"--node={url}/score?{query}", "--duration=100ms", "--out=out")
    assert queries == {query} and "[hidden] in" in done.stdout
    written = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    for content in [done.stdout.encode(), done.stderr.encode(), *written]:
        assert KEY.encode() not in content and b"k9Xw2p" not in content
    assert Path("out/report.html").exists()


def test_a_reply_that_a_scorer_quotes_is_masked():
    server = Flask(__name__)
    server.post("/")(lambda: {"y": f"{KEY} has expired" if Path("out/Offline").exists() else 1})
    Path("d.jsonl").write_text('{"x": 1, "label": 1}')
    with flask_server(server) as url:
        nodes = {"urls": url, "protocol": "http", "headers": {"x-api-key": KEY}, "max_in_flight": 1}
        config = {"dataset": {"kind": "jsonl", "path": "d.jsonl"}, "nodes": nodes}
        (result,) = loadstone.run(config, mode="accuracy", out="out").results
    assert "[hidden] has expired" in result.reasons[0].message
    assert not [path for path in Path("out").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("query", "saved", "variables"),
    [
        ("pwd=a%2Fb", "pwd=${LOADSTONE_QUERY_PWD}", {"LOADSTONE_QUERY_PWD": "a%2Fb"}),
        ("api-key=a&v=${V}", "api-key=${LOADSTONE_QUERY_API_KEY}&v=${V}", {"LOADSTONE_QUERY_API_KEY": "a"}),
        (
            "a=1&a=2",
            "a=${LOADSTONE_QUERY_A}&a=${LOADSTONE_QUERY_A_2}",
            {"LOADSTONE_QUERY_A": "1", "LOADSTONE_QUERY_A_2": "2"},
        ),
        (f"{KEY}==", "${LOADSTONE_QUERY}", {"LOADSTONE_QUERY": f"{KEY}=="}),
    ],
)
def test_a_saved_config_takes_the_query_from_the_environment(query, saved, variables, monkeypatch):
    monkeypatch.setenv("V", "3")
    first = load_run_config(None, Flags(nodes=[f"127.0.0.1:1?{query}"], protocol="http")).config
    assert first.document()["nodes"]["path"] == f"/?{saved}"
    Path("saved.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(first.document()))))
    second = load_run_config("saved.yaml", Flags()).config
    with pytest.raises(InputError, match=rf"{next(iter(variables))}\b.*unset"):
        connect(second.nodes.urls[0], second.nodes, None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert second.nodes.request_path() == first.nodes.request_path() == f"/?{query.replace('${V}', '3')}"
    assert second.document() == first.document()


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ('--set=nodes.headers=["x-api-key: KEY"]', "nodes.headers: this value is not a section"),
        ("--set=nodes.headers=KEY", "is not a section"),
        ("--set=nodes.headers={x-api-key:KEY}", "nodes.headers.x-api-key..."),
        ("--set=nodes.headers={x-api-key KEY: a}", "nodes.headers"),
        ("--set=nodes.headers.x-api-key=[KEY]", "one line of text"),
        ("--set=nodes.headers.x-api-key=*KEY", "put it in quotes"),
        ("--set=nodes.headers.x-api-key=!KEY", "put it in quotes"),
        ("--set=nodes.headers.x-api-key=!!int KEY", "not valid YAML"),
        ("--set=nodes.headers.x-api-key: KEY", "write KEY=VALUE"),
        ("--set=nodes.token:KEY==", "write KEY=VALUE"),
        ("--set=nodes.token={KEY: a}", "not the secret itself"),
        ("--set=nodes.token={file: KEY}", "nodes.token.file: names no file"),
        ("--set=nodes.token={env: [KEY]}", "name of an environment variable"),
        ("--set=serve.token={file: [KEY]}", "serve.token.file: names no file"),
        ("--set=serve={token:KEY}", "space after the colon"),
        ("--set=serve={a: 1, token:KEY}", "space after the colon"),
        ("--set=serve=[{token: KEY}]", "is not a section"),
        ("--set=nodes.tls=KEY", "is not a section"),
        ("--set=nodes.tls.key=KEY", "nodes.tls.key: names no file"),
        (f"--set=nodes.tls.key=KEY{'a' * 300}", "nodes.tls.key: names no file"),
        ('--set=nodes.google_credentials={"private_key": "KEY"}', "nodes.google_credentials: names no file"),
        ("--set=nodes.path=score?pwd=KEY", "nodes.path: this value is not allowed"),
        ("--node=http://127.0.0.1:1/v2/models/m?pwd=KEY", "neither credentials nor a query"),
        ("--node=http://me:KEY/a@127.0.0.1:1/score --protocol=http", "neither credentials nor a query"),
        ("http://127.0.0.1:1/score?pwd=KEY", "Put --node before it"),
    ],
    ids=lambda value: value[:50],
)
def test_no_config_error_quotes_a_secret(argument, expected):
    arguments = argument.replace("KEY", KEY).replace(" --", "\n--").split("\n")
    done = CliRunner().invoke(app, ["run", *arguments, *(["synthetic"] if argument.startswith("--") else [])])
    assert done.exit_code == 2 and expected in done.output and KEY.lower() not in done.output.lower()


def test_a_secret_given_as_a_variables_name_is_not_quoted():
    with pytest.raises(InputError, match="unset or empty") as caught:
        Endpoint("http://127.0.0.1:1", Nodes(token={"env": KEY}))
    assert KEY not in str(caught.value)
