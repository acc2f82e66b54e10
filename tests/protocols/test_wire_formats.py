import gzip
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from loadstone import InputError, ServerOptions, Tensor
from loadstone.protocols import instances, kserve_codec, kserve_grpc, tfserving_grpc, vertex
from loadstone.protocols.json_values import parse_object, to_json
from loadstone.protocols.tf_tensors import fill_proto, from_proto
from loadstone_datasets.files.tfrecord import read_records
from support.tfrecords import framed, masked_crc

SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, max_side=3)
NUMBERS = st.sampled_from([name for name in kserve_codec.DTYPES.values() if name != "bytes"]).flatmap(
    lambda dtype: arrays.arrays(dtype, SHAPES)
)
TENSORS = NUMBERS | arrays.arrays(object, SHAPES, elements=st.binary(max_size=70))


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@given(TENSORS)
def test_kserve_binary_round_trips(array):
    headers, body = kserve_codec.encode_binary("outputs", {"a": array, "b": array}, b"{}")
    same(
        kserve_codec.decode("outputs", {name.lower().encode(): value.encode() for name, value in headers}, body)[0][
            "b"
        ],
        array,
    )


@given(NUMBERS | arrays.arrays(object, SHAPES, elements=st.text(max_size=5).map(str.encode)))
def test_kserve_json_round_trips(array):
    same(kserve_codec.decode_reply({}, kserve_codec.encode_mixed("outputs", {"a": array}, {})[1])["a"], array)


@given(TENSORS)
def test_kserve_grpc_round_trips(array):
    protocol, messages = kserve_grpc.KServeGrpc(ServerOptions()), kserve_grpc.messages()
    sent = messages.ModelInferRequest.FromString(protocol.encode({"a": array})[2])
    same(
        protocol.decode(
            {}, messages.Reply(outputs=sent.inputs, raw_output_contents=sent.raw_input_contents).SerializeToString()
        )["a"],
        array,
    )


@given(TENSORS)
def test_tensor_protos_round_trip(array):
    fill_proto(proto := tfserving_grpc.messages().TensorProto(), array)
    same(from_proto("a", type(proto).FromString(proto.SerializeToString())), array)


@given(TENSORS, st.booleans())
def test_rows_round_trip(array, named):
    rows = parse_object(to_json({"rows": instances.to_rows({"a": array}, named=named)}, [array]))["rows"]
    declared = Tensor(dtype="bytes" if array.dtype.hasobject else array.dtype.name)
    same(instances.from_rows(rows, {"a": declared})["a"], array)


@given(st.binary(max_size=200), st.sampled_from([kserve_grpc.KServeGrpc, tfserving_grpc.TfServingGrpc]))
def test_noise_is_refused_or_read_as_arrays(noise, kind):
    from google.protobuf.message import DecodeError

    try:
        outputs = kind(ServerOptions()).decode({}, noise)
    except (InputError, DecodeError):
        return
    assert all(isinstance(array, np.ndarray) for array in outputs.values())


# These bytes were made by TensorFlow Serving's and Google's own message classes, from the values in the tests below.
TF_REQUEST = bytes.fromhex(
    "0a180a016d120208031a0f73657276696e675f64656661756c7412110a0173120c080712041202080142026162121b0a0178121608011208"
    "120208011202080222080000c03f000000401a0179"
)
TF_REPLY = bytes.fromhex(
    "0a180a016812130813120812020801120208036a0580788080010a190a016912140809120412020801520afbffffffffffffffff0112030a"
    "016d"
)
TF_METADATA = bytes.fromhex(
    "129a010a0d7369676e61747572655f6465661288010a36747970652e676f6f676c65617069732e636f6d2f74656e736f72666c6f772e7365"
    "7276696e672e5369676e61747572654465664d6170124e0a4c0a0f73657276696e675f64656661756c7412390a1f0a0178121a0a03783a30"
    "10041a11120b08ffffffffffffffffff011202080212160a0179121110071a0d120b08ffffffffffffffffff01"
)
TF_LOADING = bytes.fromhex("0a0408031014")
VERTEX_REQUEST = bytes.fromhex(
    "0a2270726f6a656374732f702f6c6f636174696f6e732f6c2f656e64706f696e74732f31121832160a0911000000000000f83f0a09110000"
    "000000000040"
)
VERTEX_REPLY = bytes.fromhex("0a222a200a120a0163120d320b0a09110000000000001c400a0a0a016e12051a03636174120139")
VERTEX_RAW = bytes.fromhex(
    "0a2270726f6a656374732f702f6c6f636174696f6e732f6c2f656e64706f696e74732f3112160a106170706c69636174696f6e2f6a736f6e"
    "12027b7d"
)


def test_tf_servings_own_bytes():
    protocol = tfserving_grpc.TfServingGrpc(ServerOptions(model="m", version="3", outputs=["y"]))
    assert protocol.encode({"x": np.float32([[1.5, 2]]), "s": np.array([b"ab"], object)})[2] == TF_REQUEST
    written = {
        "x": {"dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": 1}, {"size": 2}]}, "tensorContent": "AADAPwAAAEA="}
    }
    written["s"] = {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": "1"}]}, "string_val": ["YWI="]}
    assert (
        protocol.ready_made(json.dumps({"model_spec": {"name": "other"}, "inputs": written}).encode())[2] == TF_REQUEST
    )
    outputs = protocol.decode({}, TF_REPLY)
    same(outputs["h"], np.float16([[1, 2, 2]]))
    same(outputs["i"], np.int64([-5]))
    assert not protocol.ready(lambda *call: (200, TF_LOADING))
    signature = protocol.signature(lambda *call: (200, TF_METADATA), None)
    assert (signature.inputs, signature.outputs) == (
        {"x": Tensor(shape=[2], dtype="uint8")},
        {"y": Tensor(dtype="bytes")},
    )


def test_googles_own_bytes():
    options = vertex.VertexOptions(model="projects/p/locations/l/endpoints/1")
    assert vertex.VertexGrpc(options).encode({"x": np.float32([[1.5, 2]])})[2] == VERTEX_REQUEST
    outputs = vertex.VertexGrpc(options).decode({}, VERTEX_REPLY)
    assert {name: array.tolist() for name, array in outputs.items()} == {"c": [[7]], "n": [b"cat"]}
    assert vertex.VertexGrpc(options.model_copy(update={"raw_predict": True})).ready_made(b"{}")[2] == VERTEX_RAW


@given(
    st.lists(st.binary(max_size=130), min_size=1, max_size=5), st.sampled_from([bytes, gzip.compress, zlib.compress])
)
def test_tfrecords_are_read_whatever_wraps_them(records, wrap):
    Path("f").write_bytes(wrap(framed(*records)))
    assert list(read_records(Path("f"))) == records


@given(st.integers(1, 18), st.booleans(), st.sampled_from([bytes, gzip.compress]))
def test_a_cut_or_changed_record_is_refused(place, cut, wrap):
    second = bytearray(framed(b"abc"))
    second[place] ^= 1
    Path("f").write_bytes(wrap(framed(b"first") + (second[:place] if cut else second)))
    with pytest.raises(InputError, match="f, record 2: "):
        list(read_records(Path("f")))


def test_a_hostile_length_is_refused():
    Path("f").write_bytes((length := struct.pack("<Q", 2**62)) + masked_crc(length))
    with pytest.raises(InputError, match="claims 4,611,686,018,427,387,904 bytes"):
        list(read_records(Path("f")))


@pytest.mark.parametrize(
    ("datatype", "shape", "contents", "words"),
    [
        ("FP32", [1, 2], {}, "0 values of 'y' do not fit FP32"),
        ("INT32", [1], {"fp32_contents": [1.5]}, "would change them"),
        ("INT8", [1], {"int_contents": [300]}, "do not fit INT8"),
        ("FP32", [1], {"bytes_contents": [b"1"]}, "of another kind"),
        ("FP32", [-1, -1], None, "negative or absurd"),
    ],
)
def test_a_grpc_output_that_belies_its_declaration_is_refused(datatype, shape, contents, words):
    output = {"name": "y", "datatype": datatype, "shape": shape, "contents": contents}
    reply = kserve_grpc.messages().Reply(outputs=[output], raw_output_contents=[bytes(4)] if contents is None else [])
    with pytest.raises(InputError, match=words):
        kserve_grpc.KServeGrpc(ServerOptions()).decode({}, reply.SerializeToString())


def test_two_grpc_outputs_of_one_name_are_refused():
    output = {"name": "y", "datatype": "INT8", "shape": [1], "contents": {"int_contents": [1]}}
    with pytest.raises(InputError, match="two outputs named 'y'"):
        kserve_grpc.KServeGrpc(ServerOptions()).decode(
            {}, kserve_grpc.messages().Reply(outputs=[output] * 2).SerializeToString()
        )


def test_a_tensor_proto_with_a_value_out_of_range_is_refused():
    with pytest.raises(InputError, match="int8 cannot hold"):
        from_proto("y", tfserving_grpc.messages().TensorProto(dtype=6, int_val=[300]))
