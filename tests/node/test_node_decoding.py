"""Large, compressed and hostile bodies are read rightly, or refused, in a small multiple of their size."""

import gzip
import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadstone import InputError, Model, Signature
from loadstone.node.inference import Inference
from loadstone.node.large_json import LargeJson
from loadstone.protocols.http_fields import TooLargeError, decompress

LENGTH = b"inference-header-content-length"
INFERENCE = Inference("m", Model.__new__(Model), Signature(), 1)
IMAGE = np.random.default_rng(0).normal(size=(1, 3, 120, 120)).astype("f4")


def tensor(data, shape, datatype="FP32", name="x"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def kserve(*tensors, **fields):
    return json.dumps({"inputs": tensors, **fields}).encode()


def binary(tensors, tail, **fields):
    head = kserve(*tensors, **fields)
    return {LENGTH: b"%d" % len(head)}, head + tail


def raw(size, shape, datatype, name="x"):
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize("values", [IMAGE.tolist(), IMAGE.ravel().tolist()], ids=["nested", "flat"])
def test_an_image_as_json_goes_there_and_back(values):
    text = ['say "data": [1, \\', "é"]
    body = kserve(tensor(values, IMAGE.shape), tensor(text, [1, 2], "BYTES", "text"), id="7")
    assert INFERENCE.kserve({}, body, False) is None
    sample, encode, held = INFERENCE.kserve({}, body, True)
    np.testing.assert_array_equal(sample["x"], IMAGE, strict=True)
    assert IMAGE.nbytes < held < 2 * IMAGE.nbytes
    reply = json.loads(encode(sample)[1])
    assert (reply["id"], reply["outputs"][0]["shape"], reply["outputs"][1]["data"]) == ("7", [1, 3, 120, 120], text)
    assert (np.float32(reply["outputs"][0]["data"]) == IMAGE.ravel()).all()


def test_large_json_mixes_with_binary_tensors():
    outputs = [{"name": "x"}, {"name": "n", "parameters": {"binary_data": True}}]
    tensors = [raw(4, [1], "INT32", "n"), tensor(IMAGE.tolist(), IMAGE.shape)]
    sample, encode, _ = INFERENCE.kserve(*binary(tensors, struct.pack("<i", 9), outputs=outputs), True)
    assert sample["n"].tolist() == [9] and (sample["x"] == IMAGE).all()
    headers, body = encode(sample)
    length = int(dict(headers)["Inference-Header-Content-Length"])
    assert (json.loads(body[:length])["outputs"][1], body[length:]) == (tensors[0], struct.pack("<i", 9))


@pytest.mark.parametrize("shape", [(80_000,), (40_000, 2), (2, 40_000, 1)])
def test_an_mlperf_query_keeps_its_shape_and_late_fractions(shape):
    values = np.array([*range(79_998), 0.5, float("inf")], object).reshape(shape).tolist()
    sample, encode, _ = INFERENCE.mlperf({}, json.dumps({"query": {"x": values}}).encode(), True)
    assert sample["x"].tolist() == [values] and json.loads(encode(sample)[1]) == {"result": values}


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(1, 60), st.integers(0, 2), st.text("[],1 -", max_size=3)), max_size=2),
)
def test_a_cut_array_is_read_as_the_standard_library_reads_it(shape, changes):
    text = json.dumps(np.arange(np.prod(shape)).reshape(shape).tolist(), separators=(",", ":"))
    for place, removed, added in changes:
        text = text[:place] + added + text[place + removed :]
    body = f'{{"x":[{" " * 2000}{text[1:]}}}'.encode()
    try:
        expected = np.array(json.loads(body)["x"], "i8")
    except ValueError:
        expected = np.empty(0)
    try:
        parsed = LargeJson(body)
        got = parsed.array("x", parsed.document["x"]).tolist()
    except InputError:
        got = None
    assert got == (expected.tolist() if expected.size else None)


def test_strings_count_towards_what_a_request_holds():
    texts = ["a" * (9 << 20), "b"]
    sample, _, held = INFERENCE.kserve({}, kserve(tensor(texts, [1, 2], "BYTES")), True)
    assert sample["x"].tolist() == [[text.encode() for text in texts]]
    assert 9 << 20 < held < 10 << 20


MANY = 1 << 19
START = b'{"inputs":[{"name":"x","datatype":"FP32","shape":[1,%d],"data":[' % MANY
WIDE = ["a" * 20_000] + [1] * 5000
LONG_TEXT = kserve(tensor(["a" * (9 << 20) + "%b"], [1, 1], "BYTES"))
EMPTY_TENSORS = [raw(0, [65_536, 0], "FP32", f"x{number}") for number in range(20)]
COSTLY = {
    "lists": ("kserve", {}, b'{"inputs":[' + b"[]," * MANY, "may hold 262,144 values"),
    "objects": ("kserve", {}, b'{"inputs":[' + b"{}," * MANY + b"{}]}", "may hold"),
    "ignored numbers": ("kserve", {}, b'{"other":[' + b"0.5," * MANY + b"0]}", "may hold"),
    "lists as data": ("kserve", {}, START + b"[]," * (MANY - 1) + b"[]]}]}", "only numbers"),
    "too many numbers": ("kserve", {}, START + b"0," * MANY + b"0]}]}", "has 524,289 values"),
    "strings": ("kserve", {}, kserve(tensor(["ab"] * MANY, [1, MANY], "BYTES")), "may hold"),
    "binary strings": ("kserve", *binary([raw(6 * MANY, [1, MANY], "BYTES")], b"\2\0\0\0ab" * MANY), "may hold"),
    "a wide character": ("kserve", {}, LONG_TEXT % "😀".encode(), "plain ASCII"),
    "an escaped one": ("kserve", {}, LONG_TEXT % rb"\ud83d\ude00", "plain ASCII"),
    "a string among numbers": ("kserve", {}, kserve(tensor(WIDE, [1, 5001])), "only numbers"),
    "a string in a query": ("mlperf", {}, json.dumps({"query": {"x": WIDE}}).encode(), "only numbers"),
    "lists in a query": ("mlperf", {}, b'{"query":{"x":[' + b"[]," * MANY + b"[]]}}", "only numbers"),
    "lists as a query": ("mlperf", {}, b'{"query":[' + b"[]," * MANY + b"[]]}", "the body must be"),
    "splitting": ("kserve", *binary(EMPTY_TENSORS, b""), "65,536 batches of 20 tensors"),
}


@pytest.fixture
def peak():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("kind", COSTLY)
def test_a_costly_request_is_refused_cheaply(kind, peak):
    route, headers, body, expected = COSTLY[kind]
    with pytest.raises(InputError, match=expected):
        getattr(INFERENCE, route)(headers, body, True)
    assert peak() < 6 * len(body) + (2 << 20)


def test_dense_numbers_with_a_nan_cost_a_small_multiple(peak):
    body = START + b"0," * (MANY - 1) + b"NaN]}]}"
    sample, encode, _ = INFERENCE.kserve({}, body, True)
    reply = encode(sample)[1]
    assert peak() < 12 * len(body) and reply.endswith(b"NaN]}]}")


def test_every_gzip_member_is_read_within_the_limit():
    parts = [b"one", b"", np.random.default_rng(0).bytes(100_000), *[b"x"] * 2000]
    body, whole = b"".join(map(gzip.compress, parts)), b"".join(parts)
    assert decompress(b"gzip", body, len(whole)) == decompress(b"gzip", body + bytes(9), len(whole)) == whole
    assert decompress(b"deflate", zlib.compress(whole)[2:-4], len(whole)) == whole
    with pytest.raises(TooLargeError):
        decompress(b"gzip", body, len(whole) - 1)
    with pytest.raises(InputError, match="not a whole gzip stream"):
        decompress(b"gzip", body[:-1], len(whole))
