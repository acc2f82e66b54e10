"""What particular servers send and expect, taken from their source. None of these servers can be started here."""

import json
import socket
import threading
from contextlib import nullcontext

import numpy as np
import pytest

from loadstone import InputError, RunError, ServerOptions, Signature, Tensor
from loadstone.config.network import Nodes
from loadstone.dispatch.dispatcher import Dispatcher
from loadstone.dispatch.grpc import GrpcEndpoint
from loadstone.dispatch.remote_node import connect
from loadstone.dispatch.reply_check import ReplyCheck
from loadstone.protocols import instances, kserve_grpc, tfserving_grpc, vertex
from loadstone.protocols.kserve_http import KServeHttp
from loadstone.protocols.tf_tensors import from_proto
from loadstone.protocols.tfserving_rest import TfServingRest
from loadstone.trial.untimed import UntimedSink
from support.servers import grpc_server

ENDPOINT = "projects/p/locations/l/endpoints/42"
SAMPLE = {"x": np.float32([[1, 2]])}
OVMS = {"/v2": (200, {"name": "OpenVINO Model Server", "version": "2025.0"})}


def asking(pages, otherwise=(404, {})):
    def ask(method, path, body=b""):
        status, document = pages.get(path, otherwise)
        return status, json.dumps(document).encode()

    return ask


def test_ovms_is_sent_binary_tensors():
    protocol = KServeHttp(ServerOptions())
    protocol.signature(asking(OVMS), Signature())
    assert protocol.encode(SAMPLE)[2].endswith(SAMPLE["x"].tobytes())


def test_ovms_is_waited_for_while_it_loads_and_quoted_otherwise():
    protocol = KServeHttp(ServerOptions(model="m"))
    assert not protocol.ready(asking(OVMS, (404, {"error": "Model with requested version is not loaded yet"})))
    with pytest.raises(InputError, match=r"no model 'm'.*version is retired"):
        protocol.ready(asking(OVMS, (404, {"error": "Model with requested version is retired"})))


def test_a_version_that_is_loading_is_waited_for_beside_one_that_failed():
    index = [
        {"name": "m", "version": "1", "state": "UNAVAILABLE", "reason": "no such module"},
        {"name": "m", "version": "2", "state": "LOADING"},
    ]
    ask = asking({"/v2/repository/index": (200, index)}, (400, {}))
    assert not KServeHttp(ServerOptions(model="m")).ready(ask)
    with pytest.raises(RunError, match="no such module"):
        KServeHttp(ServerOptions(model="m", version="1")).ready(ask)


def test_a_model_that_tf_serving_gave_up_on_is_named():
    failed = {"model_version_status": [{"state": "END", "status": {"error_message": "Op type not registered"}}]}
    with pytest.raises(RunError, match=r"'m' failed to load.*Op type not registered"):
        TfServingRest(ServerOptions(model="m")).ready(asking({}, (200, failed)))
    # Version 1, in the state END, with the error code 5 and the message "gone".
    status = bytes.fromhex("0a0e" "0801" "1032" "1a08" "0805" "1204") + b"gone"  # fmt: skip
    with pytest.raises(RunError, match="says: gone"):
        tfserving_grpc.TfServingGrpc(ServerOptions(model="m")).ready(lambda *call: (200, status))


def test_torchserve_can_be_sent_typed_contents():
    protocol = kserve_grpc.KServeGrpc(ServerOptions(binary=False))
    sample = SAMPLE | {"n": np.int8([-3]), "s": np.array([b"ab"], object)}
    request = kserve_grpc.messages().ModelInferRequest.FromString(protocol.encode(sample)[2])
    x, n, s = (tensor.contents for tensor in request.inputs)
    assert (x.fp32_contents, n.int_contents, s.bytes_contents) == ([1, 2], [-3], [b"ab"])
    assert not request.raw_input_contents
    with pytest.raises(InputError, match="FP16"):
        protocol.encode({"h": np.float16([1])})


def test_tensorflows_raw_strings_have_their_lengths_first():
    def strings(content):
        shape = {"dim": [{"size": 3}]}
        return from_proto(
            "y", tfserving_grpc.messages().TensorProto(dtype=7, tensor_shape=shape, tensor_content=content)
        )

    content = b"\x03\x00\xac\x02" + b"cat" + 300 * b"z"
    assert strings(content).tolist() == [b"cat", b"", 300 * b"z"]
    for damaged in (content[:-1], content + b"!", b"\x03\x00", b"\xff" * 99):
        with pytest.raises(InputError, match="not 3 lengths"):
            strings(damaged)


def test_an_input_of_unknown_rank_keeps_its_type():
    messages = tfserving_grpc.messages()
    inputs = {name: {"dtype": dtype, "tensor_shape": {"unknown_rank": True}} for name, dtype in (("n", 3), ("s", 7))}
    packed = messages.Signatures(signature_def={"serving_default": {"inputs": inputs}}).SerializeToString()
    metadata = messages.Metadata(metadata={"signature_def": {"value": packed}}).SerializeToString()
    protocol = tfserving_grpc.TfServingGrpc(ServerOptions(model="m"))
    protocol.signature(lambda *call: (200, metadata), Signature())
    sent = messages.PredictRequest.FromString(protocol.encode({"n": np.int64([[1, 2]])})[2])
    assert sent.inputs["n"].dtype == 3 and protocol.takes_files


def test_a_vertex_url_keeps_its_version():
    nodes = Nodes(urls=f"https://host.test/v1beta1/{ENDPOINT}:rawPredict")
    assert (nodes.protocol, nodes.urls) == ("vertex-rest", ["https://host.test"])
    options = Nodes.model_validate(nodes.model_dump(exclude_none=True)).protocol_options()
    assert vertex.VertexRest(options).encode(SAMPLE)[0] == f"/v1beta1/{ENDPOINT}:rawPredict"
    assert vertex.VertexGrpc(options).encode(SAMPLE)[0].startswith("/google.cloud.aiplatform.v1beta1.")


def first_fault(url, **keys):
    """Sends one sample down the timed path."""
    options = Nodes(urls=[url], **keys)
    node = connect(options.urls[0], options, None)
    dispatcher, sink = Dispatcher([node], options, fixed_shapes=False), UntimedSink()
    try:
        dispatcher.start(sink)
        dispatcher.submit_to(0, [SAMPLE])
        return sink.first_fault(1)
    finally:
        dispatcher.close()


@pytest.mark.parametrize(("headers", "expected"), [({}, "42"), ({"X-Vertex-AI-Endpoint-Id": "ours"}, "ours")])
def test_a_timed_grpc_call_has_its_deadline_and_names_the_vertex_endpoint(headers, expected):
    seen = []

    def predict(body, context):
        seen.append((context.time_remaining(), context.invocation_metadata()))
        return vertex.messages().Reply(predictions=[{"number_value": 1}]).SerializeToString()

    with grpc_server(Predict=predict) as address:
        assert first_fault(address, protocol="vertex-grpc", model=ENDPOINT, timeout="500s", headers=headers) is None
    ((seconds, metadata),) = seen
    assert 400 < seconds < 510
    assert [value for name, value in metadata if name == "x-vertex-ai-endpoint-id"] == [expected]


def test_a_host_header_is_the_grpc_authority():
    # Python's gRPC server hides the authority, so the call's first frames are read here.
    frames, called = bytearray(), threading.Event()

    def listen(listener):
        while not called.is_set():
            with listener.accept()[0] as connection:
                connection.sendall(bytes.fromhex("000000040000000000"))
                while b"Predict" not in frames and (data := connection.recv(65536)):
                    frames.extend(data)
                if b"Predict" in frames:
                    called.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, args=(listener,), daemon=True).start()
        options = Nodes(headers={"Host": "iris.models.test"})
        endpoint = GrpcEndpoint(f"grpc://127.0.0.1:{listener.getsockname()[1]}", options)
        endpoint.ask("POST", "/service/Predict")
    assert b":authority\x10iris.models.test" in frames


@pytest.mark.parametrize("scheme", ["grpc://", ""])
def test_a_grpc_node_is_shown_as_one(scheme):
    with grpc_server() as address, pytest.raises(InputError, match=f"node grpc://{address}: "):
        first_fault(scheme + address, protocol="kserve-grpc")


@pytest.mark.parametrize(
    ("declared", "shape", "any_sizes", "passes"),
    [
        ([-1, 4], (1, 0, 4), False, True),
        ([-1, 4], (1, 3, 0), False, False),
        ([-1, 4], (0, 3, 4), False, False),
        ([4], (1, 0), True, False),
        (None, (1, 0, 4), False, False),
        (None, (1, 0, 4), True, True),
        ([], (1, 1), False, True),
        ([], (1, 2), False, False),
    ],
)
def test_an_output_may_be_empty_only_where_it_is_open(declared, shape, any_sizes, passes):
    signature = Signature(outputs={} if declared is None else {"y": Tensor(shape=declared)})
    check = ReplyCheck(signature, fixed_shapes=True, any_sizes=any_sizes)
    with nullcontext() if passes else pytest.raises(InputError, match="output 'y'"):
        check(SAMPLE, {"y": np.zeros(shape, "f4")})


def test_an_empty_list_in_rows_takes_the_declared_form():
    declared = {"boxes": Tensor(shape=[-1, 4]), "names": Tensor(shape=[-1], dtype="bytes")}
    outputs = instances.from_rows([{"boxes": [], "names": []}], declared)
    assert [(array.shape, array.dtype.kind) for array in outputs.values()] == [((1, 0, 4), "f"), ((1, 0), "O")]
    ReplyCheck(Signature(outputs=declared), fixed_shapes=True)(SAMPLE, outputs)
