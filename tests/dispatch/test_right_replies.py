"""A 200 is a success only if it holds values and no error, and equal answers give equal bytes."""

import json

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from loadstone import READY_MADE, Dataset, InputError, ServerOptions, Signature
from loadstone.dispatch.reply_check import ReplyCheck
from loadstone.protocols import kserve_grpc, tfserving_grpc, vertex
from loadstone.protocols.kserve_http import KServeHttp
from loadstone.protocols.mlperf_json import MlperfJson
from loadstone.protocols.plain_http import PlainHttp
from loadstone.protocols.tfserving_rest import TfServingRest

ENDPOINT = "projects/p/locations/l/endpoints/1"
SAMPLE = {"x": np.zeros((1, 2))}


def tensor(name="y", datatype="FP32", data=(1, 2)):
    return {"name": name, "datatype": datatype, "shape": [1, len(data)], "data": data}


def reader(protocol, sample=SAMPLE):
    """From a reply to the bytes that are logged, as the dispatcher and a plain data set make them."""
    check = ReplyCheck(Signature(), fixed_shapes=False)

    def read(reply, headers=None):
        if isinstance(protocol, vertex.VertexGrpc):
            reply = ParseDict(reply, vertex.messages().Reply()).SerializeToString()
        outputs = protocol.decode(headers or {}, reply if isinstance(reply, bytes) else json.dumps(reply).encode())
        if protocol.tensors:
            check(sample, outputs)
        return Dataset.reply(None, 0, outputs)

    return read


def http(key=None, **expect):
    return PlainHttp(PlainHttp.Options(expect={"key": key, **expect}))


KSERVE, TF_REST = KServeHttp(ServerOptions()), TfServingRest(ServerOptions(model="m"))
VERTEX_REST, VERTEX_GRPC = (kind(kind.Options(model=ENDPOINT)) for kind in (vertex.VertexRest, vertex.VertexGrpc))
ROW_PROTOCOLS = [TF_REST, VERTEX_REST, VERTEX_GRPC]


@pytest.mark.parametrize(
    ("protocol", "good"),
    [
        (KSERVE, {"outputs": [tensor()]}),
        (KSERVE, {"outputs": [tensor(datatype="BYTES", data=["a"])]}),
        (TF_REST, {"predictions": [[1, 2]]}),
        (TF_REST, {"outputs": [[1, 2]]}),
        (VERTEX_REST, {"predictions": [[1, 2]]}),
        (vertex.VertexRest(vertex.VertexOptions(model=ENDPOINT, raw_predict=True)), {"outputs": [tensor()]}),
        (http("result.label"), {"result": {"label": "cat"}}),
        (http(), {"label": "cat"}),
        (MlperfJson(ServerOptions()), {"result": [1, 2]}),
    ],
)
def test_an_error_beside_outputs_is_a_bad_reply(protocol, good):
    read = reader(protocol)
    for harmless in (None, "", False, 0, {}, [], 0.25):
        assert read(good | {"error": harmless})
    for report in ({"error": "it failed"}, {"error": {"code": 13}}, {"error": True}, {"errors": ["it failed"]}):
        with pytest.raises(InputError, match="reports an error"):
            read(good | report)


def test_an_error_beside_binary_tensors_is_a_bad_reply():
    output = {"name": "y", "datatype": "FP32", "shape": [1, 1], "parameters": {"binary_data_size": 4}}
    head = json.dumps({"outputs": [output], "error": "it failed"}).encode()
    with pytest.raises(InputError, match="it failed"):
        reader(KSERVE)(head + bytes(4), {b"inference-header-content-length": b"%d" % len(head)})


@pytest.mark.parametrize("protocol", ROW_PROTOCOLS)
def test_an_error_in_a_row_is_a_bad_reply_unless_it_is_a_figure(protocol):
    assert reader(protocol)({"predictions": [{"y": 7, "error": None}]}) == np.int64(7).tobytes()
    assert reader(protocol)({"predictions": [{"error": 3}]}) == np.int64(3).tobytes()
    with pytest.raises(InputError, match="it failed"):
        reader(protocol)({"predictions": [{"y": 7, "error": "it failed"}]})


@pytest.mark.parametrize("key", ["result", "result.label"])
def test_an_error_beside_the_expected_key_is_a_bad_reply(key):
    with pytest.raises(InputError, match="it failed"):
        reader(http(key))({"result": {"label": "cat", "error": "it failed"}})
    assert reader(http("error"))({"error": "wanted"}) == b'"wanted"'


def test_an_error_for_one_item_of_a_list_is_a_bad_reply():
    rows = [{"label": "cat"}, {"error": "it failed"}]
    for protocol, reply in ((http(), rows), (http("rows"), {"rows": rows})):
        with pytest.raises(InputError, match="it failed"):
            reader(protocol)(reply)


@pytest.mark.parametrize("empty", ["", " ", [], {}, None, [[]], [""], [None], {"label": ""}], ids=repr)
def test_an_empty_value_is_a_bad_reply(empty):
    with pytest.raises(InputError, match=r"`result\.label`"):
        reader(http("result.label"))({"result": {"label": empty}})
    for protocol in ROW_PROTOCOLS:
        for sample in (SAMPLE, {READY_MADE: np.array([b"{}"], object)}):
            for row in (empty, {"label": empty}):
                with pytest.raises(InputError):
                    reader(protocol, sample)({"predictions": [row]})


@pytest.mark.parametrize("value", [0, False, [0], "0"], ids=repr)
def test_zero_and_false_are_values(value):
    assert json.loads(reader(http("result.label"))({"result": {"label": value}})) == value
    assert all(reader(protocol)({"predictions": [value]}) for protocol in ROW_PROTOCOLS)


def test_infinity_is_kept_and_hides_no_error():
    assert reader(http("y"))({"y": [0, -np.inf]}) == b"[0,-Infinity]"
    with pytest.raises(InputError, match="it failed"):
        reader(http())({"y": np.nan, "error": "it failed"})


def test_null_among_numbers_is_a_bad_reply():
    with pytest.raises(InputError, match="null"):
        reader(TF_REST)({"predictions": [[0.5, None]]})


def test_empty_strings_are_noticed_after_good_replies_of_their_shape():
    def kserve_json(text):
        return {"outputs": [tensor(datatype="BYTES", data=[text, ""])]}

    def kserve_proto(text):
        output = {"name": "y", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [text.encode()]}}
        return kserve_grpc.messages().Reply(outputs=[output]).SerializeToString()

    def tf_proto(text):
        output = {"dtype": 7, "tensor_shape": {"dim": [{"size": 1}]}, "string_val": [text.encode()]}
        return tfserving_grpc.messages().Reply(outputs={"y": output}).SerializeToString()

    grpc = kserve_grpc.KServeGrpc(ServerOptions()), tfserving_grpc.TfServingGrpc(ServerOptions())
    for protocol, reply in zip((KSERVE, *grpc), (kserve_json, kserve_proto, tf_proto), strict=True):
        read = reader(protocol)
        assert [read(reply("cat")) for _ in range(3)] == [b"cat"] * 3
        with pytest.raises(InputError, match="only empty strings"):
            read(reply(""))


def test_an_empty_body_needs_a_status_that_has_none():
    for body in (b"", b"{}\n", b"null"):
        with pytest.raises(InputError, match="the body is empty"):
            reader(http())(body)
    assert reader(http(status=204))(b"") == b""
    assert reader(http())(b'no "error" here') == b'no "error" here'


@pytest.mark.parametrize("protocol", ROW_PROTOCOLS)
def test_named_outputs_are_logged_by_name_whatever_the_wires_order(protocol):
    for row in ({"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}):
        assert reader(protocol)({"predictions": [row]}) == np.int64(1).tobytes() + b'{"c": 2, "d": 3}'


def test_columns_and_plain_json_are_logged_by_name_too():
    assert reader(TF_REST)({"outputs": {"b": [2], "a": [1]}}) == np.int64([1, 2]).tobytes()
    assert reader(http("y"))({"y": {"b": 2, "a": 1}}) == b'{"a":1,"b":2}'


def test_listed_outputs_keep_the_first_replys_order():
    read, outputs = reader(KSERVE), [tensor("b", data=[2]), tensor("a", data=[1])]
    logged = {read({"outputs": outputs[::step]}) for step in (1, 1, -1, -1, 1, -1)}
    assert logged == {np.float32([2, 1]).tobytes()}
