"""The requests of the protocol `http`, as Werkzeug reads them, and the paths into its replies."""

import base64
import io
import json
import re
import wave
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from werkzeug.test import EnvironBuilder
from werkzeug.wrappers import Request

from loadstone import Description, InputError
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.network import Nodes
from loadstone.dispatch.encoder import Encoder
from loadstone.protocols.json_outputs import read_outputs
from loadstone.protocols.plain_http import BODY, PlainHttp
from loadstone_datasets.files.requests import Requests


def picture(kind="JPEG"):
    Image.new("RGB", (4, 4), "red").save(file := io.BytesIO(), kind)
    return file.getvalue()


def sound():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(16))
    return file.getvalue()


def strings(*items):
    return np.array([item.encode() if isinstance(item, str) else item for item in items], object)


def received(sample, url="/", **keys):
    nodes = Nodes(urls=f"127.0.0.1:1{url}", protocol="http", **keys)
    protocol = PlainHttp(nodes.protocol_options(), nodes.request_path())
    target, headers, body = Encoder(protocol, nodes, item_axis=True)(sample)
    assert re.fullmatch(r"[!-~]+", target)
    path, _, query = target.partition("?")
    builder = EnvironBuilder(path, query_string=query, method=protocol.http_method, input_stream=io.BytesIO(body))
    return Request(builder.get_environ() | {"CONTENT_TYPE": dict(headers).get("Content-Type", "")})


def request_in(name, content):
    Path(name).write_bytes(content)
    dataset = Requests(Requests.Options(path=name))
    dataset.open(Description(name="m"))
    return dataset.sample(0)


def uploads(request):
    return [(field, file.filename, file.mimetype, file.read()) for field, file in request.files.items(multi=True)]


ONE = {"x": np.float32([[5.1, 2]]), "age": np.float32([0.1]), "text": strings("é")}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (None, {"x": [5.1, 2], "age": 0.1, "text": "é"}),
        ({"top_k": 3}, {"x": [5.1, 2], "age": 0.1, "text": "é", "top_k": 3}),
        ({"input": {"values": "{x}", "seed": None}}, {"input": {"values": [5.1, 2], "seed": None}}),
        ({"rows": [["{age}", "{text}"]]}, {"rows": [[0.1, "é"]]}),
        ({"prompt": "{{{text}}} is {age}"}, {"prompt": "{é} is 0.1"}),
        ({"data": "{text:base64}"}, {"data": "w6k="}),
        ({"a": "{x:json}", "b": "{text:json}"}, {"a": "[5.1,2.0]", "b": '"é"'}),
        ('{"input": "{x}"}', {"input": [5.1, 2]}),
        ("{x}", [5.1, 2]),
    ],
)
def test_json_follows_the_template(body, expected):
    assert received(ONE, body=body).json == expected


def test_a_list_of_one_entry_is_repeated_for_each_item():
    sample = {"age": np.int64([30, 40]), "city": strings("Oslo", "Lima")}
    body = {"rows": [{"age": "{age}", "city": "{city}"}], "ages": "{age}", "tags": ["a"]}
    rows = [{"age": 30, "city": "Oslo"}, {"age": 40, "city": "Lima"}]
    assert received(sample, body=body).json == {"rows": rows, "ages": [30, 40], "tags": ["a"]}


def test_a_file_goes_into_json_as_base64():
    sent = received({"image": strings(picture())}, body={"a": "{image}", "b": "data:image/jpeg;base64,{image}"}).json
    assert base64.b64decode(sent["a"]) == base64.b64decode(sent["b"].partition(",")[2]) == picture()


@settings(max_examples=40)
@given(st.text(st.characters(codec="utf-8", min_codepoint=1) | st.sampled_from('\x1b\r\n"{}&=%/?#+-'), min_size=1))
def test_text_stays_text_wherever_it_goes(text):
    sample = {"text": strings(text)}
    assert received(sample, body={"a": "{text}", "b": "<{text}>"}).json == {"a": text, "b": f"<{text}>"}
    assert received(sample, body_format="multipart").form.to_dict() == {"text": text}
    assert received(sample, body_format="raw").get_data().decode() == text
    assert received(sample, "/?key=1", method="GET").args.to_dict() == {"key": "1", "text": text}
    in_path = received(sample, "/of/{text}/x?q={text}", method="GET")
    assert (in_path.path, in_path.args.to_dict()) == (f"/of/{text}/x", {"q": text})


def test_a_form_has_typed_files_and_plain_fields():
    sample = {"image": strings(picture("PNG")), "clip": strings(sound()), "box": np.int64([[1, 2]])}
    body = {"file": "{image}", "audio": "{clip}", "box": "{box}", "strict": True, "options": {"k": 1, "m": 2}}
    request = received(sample, body_format="multipart", body=body)
    assert uploads(request) == [
        ("file", "file.png", "image/png", picture("PNG")),
        ("audio", "audio.wav", "audio/x-wav", sound()),
    ]
    assert request.form.to_dict(flat=False) == {"box": ["1", "2"], "strict": ["true"], "options": ['{"k":1,"m":2}']}


def test_several_images_repeat_their_field():
    request = received({"image": strings(picture(), picture("PNG"))}, body_format="multipart")
    assert [upload[:3] for upload in uploads(request)] == [
        ("image", "image.jpg", "image/jpeg"),
        ("image", "image.png", "image/png"),
    ]


@pytest.mark.parametrize(
    ("array", "kind", "content"),
    [
        (strings(picture()), "image/jpeg", picture()),
        (np.frombuffer(picture(), np.uint8)[None], "application/octet-stream", picture()),
        (strings("BMI is 20"), "text/plain", b"BMI is 20"),
        (np.float32([[1, -2]]), "application/octet-stream", bytes.fromhex("0000803f000000c0")),
    ],
    ids=["image", "bytes", "text", "numbers"],
)
def test_a_raw_body_says_what_it_is(array, kind, content):
    request = received({"x": array}, body_format="raw", method="put")
    assert (request.method, request.mimetype, request.get_data()) == ("PUT", kind, content)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("cat.JPG", picture(), "image/jpeg"),
        ("cat", picture("PNG"), "image/png"),
        ("rows.csv", b"BMI,age\n20,30\n", "text/csv"),
        ("blob", b"\x00\x01", "application/octet-stream"),
        ("body.txt", b'{"a": 1}', "application/json"),
        ("body.jsonl", b'{"a": 1}', "application/json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_ready_made_file_goes_whole_under_its_own_type(name, content, kind):
    request = received(request_in(name, content))
    assert request.mimetype == kind and request.get_data().replace(b" ", b"") == content.replace(b" ", b"")


def test_a_ready_made_request_can_take_another_form():
    photo = request_in('my "cat".jpg', picture())
    assert uploads(received(photo, body_format="multipart")) == [("file", 'my "cat".jpg', "image/jpeg", picture())]
    assert list(received(photo, body_format="multipart", body={"img": "{any}"}).files) == ["img"]
    assert base64.b64decode(received(photo, body={"image": "{file}"}).json["image"]) == picture()
    line = request_in("r.jsonl", b'{"q": "a b", "ids": [1, 2]}')
    assert received(line, method="GET").args.to_dict(flat=False) == {"q": ["a b"], "ids": ["1", "2"]}
    assert received(line, body={"k": 1}).json == {"q": "a b", "ids": [1, 2], "k": 1}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"body": {"a": "{txet}"}}, "Did you mean 'text'"),
        ({"body": {"a": {"text": None}}}, "without quotes"),
        ({"body": {"age": 1}}, "has a value for that too"),
        ({"body_format": "raw"}, "a raw body holds one input"),
        ({"url": "/of/{id}"}, "the URL names the input 'id'"),
    ],
)
def test_a_sample_that_cannot_be_laid_out_is_explained(keys, words):
    with pytest.raises(InputError, match=words):
        received(ONE, **keys)


def load(keys, url="127.0.0.1:1/predict"):
    Path("c.yaml").write_text(f"nodes:\n  urls: {url}\n  {keys}")
    return load_run_config("c.yaml", Flags()).config


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("method: FETCH", "c.yaml:3: nodes.method: 'FETCH' is not allowed"),
        ("body_format: form", "c.yaml:3: nodes.body_format: 'form' is not allowed"),
        ("body: {a: '{x'}", "c.yaml:3: nodes.body: has a brace that is not closed"),
        ("body: {a: '{x:hex}'}", "not an input's name"),
        ("body: hello", "names no input"),
        ("body: {a: '{x}'}\n  body_format: raw", "must be text"),
        ("body: '{x}'\n  method: GET", "must name the fields"),
        *[
            (f"body: {{{key}: hunter22}}", f"'{key}' would be saved with the results")
            for key in ("secret_key", "clientSecret", "hf_token", "authorization")
        ],
        ("body: {auth: {api_key: hunter22}}", "'api_key' would be saved with the results"),
    ],
)
def test_a_mistake_in_the_config_is_named(keys, words):
    with pytest.raises(InputError, match=re.escape(words)) as caught:
        load(keys)
    assert "hunter22" not in str(caught.value)


def test_a_saved_config_keeps_the_template_whole():
    config = load("body: {a: '{x}', stop: null, lower: no, code: '1.10', scale: 1.10}")
    Path("saved.yaml").write_text(yaml.safe_dump(config.document()))
    nodes = load_run_config("saved.yaml", Flags()).config.nodes
    assert (nodes.protocol, nodes.path) == ("http", "/predict")
    assert nodes.protocol_options().body == {"a": "{x}", "stop": None, "lower": False, "code": "1.10", "scale": 1.1}


@pytest.mark.parametrize(
    "route", ["/v1/models/m:classify", "/v1/models/m/versions/2:regress", "/predictions/net/1.0", "/invocations"]
)
def test_a_route_that_takes_the_models_own_body_implies_http(route):
    nodes = Nodes(urls=f"127.0.0.1:1{route}")
    assert (nodes.protocol, nodes.urls, nodes.path) == ("http", ["http://127.0.0.1:1"], route)


def test_classify_is_not_sent_a_predict_request():
    with pytest.raises(InputError, match="--protocol http"):
        load("protocol: tfserving-rest", "127.0.0.1:1/v1/models/m:classify")


ROWS = [{"label": "cat", "score": 0.75}, {"label": "dog", "score": 0.25}]


@pytest.mark.parametrize(
    ("path", "reply", "expected"),
    [
        ("predictions[0].label", {"predictions": ROWS}, "cat"),
        ("predictions.1.score", {"predictions": ROWS}, 0.25),
        ("$.predictions[-1].label", {"predictions": ROWS}, "dog"),
        ("predictions[*].label", {"predictions": ROWS}, ["cat", "dog"]),
        ("label", ROWS, ["cat", "dog"]),
        ("[0][1].label", [ROWS], "dog"),
        ("result[0][*][1]", {"result": [[["yes", 0.75], ["no", 0.25]]]}, [0.75, 0.25]),
        ("scores.0", {"scores": {"0": 0.5, "1": 0.25}}, 0.5),
        ("a.b[0]", {"a.b[0]": 7, "c": 1}, 7),
        ("ranked()", {"dog": 0.25, "cat": 0.75}, ["cat", "dog"]),
    ],
)
def test_a_path_picks_the_same_value_for_success_and_for_scoring(path, reply, expected):
    body = json.dumps(reply).encode()
    picked = PlainHttp(PlainHttp.Options(expect={"key": path})).decode({}, body)[BODY]
    assert json.loads(picked.tobytes()) == expected
    (array,) = read_outputs(body, [path], 1)[path][None]
    assert (np.char.decode(array.astype("S")) if array.dtype.hasobject else array).tolist() == [expected]


@pytest.mark.parametrize(
    ("path", "reply"),
    [("rows[2].label", {"rows": ROWS}), ("[3]", [1, 2]), ("label", [*ROWS, {"score": 0}]), ("y[0]", {"y": "cat"})],
)
def test_a_path_that_leads_nowhere_is_a_bad_reply(path, reply):
    body = json.dumps(reply).encode()
    with pytest.raises(InputError, match="the body has no"):
        PlainHttp(PlainHttp.Options(expect={"key": path})).decode({}, body)
    with pytest.raises(InputError):
        read_outputs(body, [path], 1)


def test_finding_nothing_can_be_scored():
    assert read_outputs(b'{"boxes": [], "took_ms": 3}', ["boxes"], 1)["boxes"].shape == (1, 0)
