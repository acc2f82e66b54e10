import json
from contextlib import suppress

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from loadstone import InputError
from loadstone.protocols import kserve_codec, mlperf_json
from loadstone.protocols.server_timing import parse_server_timing, server_timing

tensors = st.dictionaries(
    st.text(min_size=1, max_size=5),
    arrays(st.sampled_from(sorted({*kserve_codec.DTYPES.values()} - {"bytes"})), array_shapes(max_side=3)),
    min_size=1,
    max_size=3,
)


def decode(side, headers, body):
    return kserve_codec.decode(side, {name.lower().encode(): value.encode() for name, value in headers}, body)[0]


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)


@given(tensors, st.data())
def test_every_type_survives_json_binary_and_a_mixture(sample, data):
    binary = data.draw(st.sets(st.sampled_from(sorted(sample))))
    assert_same(decode("inputs", *kserve_codec.encode_mixed("inputs", sample, {}, binary)), sample)
    assert_same(decode("inputs", *kserve_codec.encode_binary("inputs", sample, b"{}")), sample)


@given(tensors)
def test_tritonclient_reads_our_bytes_and_we_read_its(sample):
    headers, body = kserve_codec.encode_binary("outputs", sample, b"{}")
    parsed = triton.InferenceServerClient.parse_response_body(body, header_length=int(headers[1][1]))
    assert_same({name: parsed.as_numpy(name) for name in sample}, sample)

    inputs = [
        triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in sample.items()
    ]
    body, length = triton.InferenceServerClient.generate_request_body(inputs)
    assert_same(decode("inputs", [("Inference-Header-Content-Length", str(length))], body), sample)


@given(tensors, st.data())
def test_a_cut_body_is_always_refused(sample, data):
    headers, body = kserve_codec.encode_binary("inputs", sample, b"{}")
    with pytest.raises(InputError):
        decode("inputs", headers, body[: data.draw(st.integers(0, len(body) - 1))])


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["x", "INT8", "UINT64", "FP16"]),
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"binary_data_size": inner}),
    max_leaves=5,
)


@given(st.sampled_from(["name", "shape", "datatype", "data", "parameters"]), junk)
def test_a_spoilt_field_is_refused_or_read_but_never_crashes(field, value):
    tensor = {"name": "x", "shape": [1], "datatype": "INT8", "data": [1], field: value}
    with suppress(InputError):
        (array,) = decode("inputs", [], json.dumps({"inputs": [tensor]}).encode()).values()
        assert list(array.shape) == tensor["shape"]


@given(arrays("float32", (2, 1, 5)))
def test_logits_cross_mlperfs_protocol_bit_for_bit(logits):
    body = mlperf_json.encode_result({"end_logits": logits[1], "start_logits": logits[0]})
    assert_same(mlperf_json.MlperfJson(None).decode({}, body), {"result": np.stack(logits, axis=-1)})


def test_server_timing():
    assert parse_server_timing(server_timing(1_500_000, 250_000, 8).split(b": ")[1].strip()) == (1_500_000, 250_000, 8)
    assert parse_server_timing(b'cache;desc="hit", compute;desc=x;dur=2') == (-1, 2_000_000, -1)
