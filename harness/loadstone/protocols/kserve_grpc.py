"""The `kserve-grpc` client."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from loadstone.protocols.kserve import KServe
from loadstone.protocols.kserve_codec import NUMPY_TYPES, datatype_of
from loadstone.protocols.raw_tensors import from_raw, to_raw
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Request
from loadstone.sdk.signature import Arrays

_SERVICE = "/inference.GRPCInferenceService/"
_INFER = f"{_SERVICE}ModelInfer"
_SCHEMA = {
    "Parameter": (
        "1 bool_param ?bool, 2 int64_param ?int64, 3 string_param ?string, 4 double_param ?double, "
        "5 uint64_param ?uint64"
    ),
    "Contents": "1 bool_contents [bool], 2 int_contents [int32], 3 int64_contents [int64], 4 uint_contents [uint32], "
    "5 uint64_contents [uint64], 6 fp32_contents [float], 7 fp64_contents [double], 8 bytes_contents [bytes]",
    "Tensor": "1 name string, 2 datatype string, 3 shape [int64], 4 parameters {Parameter}, 5 contents Contents",
    "Wanted": "1 name string, 2 parameters {Parameter}",
    "ModelInferRequest": "1 model_name string, 2 model_version string, 3 id string, 4 parameters {Parameter}, "
    "5 inputs [Tensor], 6 outputs [Wanted], 7 raw_input_contents [bytes]",
    "Reply": "5 outputs [Tensor], 6 raw_output_contents [bytes]",
    "Named": "1 name string, 2 version string",
    "Ready": "1 ready bool",
    "Index": "1 models [Named]",
    "Metadata": "3 platform string, 4 inputs [Tensor], 5 outputs [Tensor]",
    "ModelConfig": "1 name string, 4 max_batch_size int32",
    "Config": "1 config ModelConfig",
    "Total": "1 count uint64, 2 ns uint64",
    "Phases": "1 success Total, 3 queue Total, 4 compute_input Total, 5 compute_infer Total, 6 compute_output Total, "
    "7 cache_hit Total, 8 cache_miss Total",
    "ModelStats": "6 inference_stats Phases",
    "Stats": "1 model_stats [ModelStats]",
}
_METHODS = {
    "index": "RepositoryIndex",
    "metadata": "ModelMetadata",
    "config": "ModelConfig",
    "stats": "ModelStatistics",
}


@cache
def messages() -> Any:
    from loadstone.protocols.schemas import build

    return build(_SCHEMA)


class KServeGrpc(KServe):
    """KServe v2 and Triton over gRPC."""

    transport = "grpc"

    def fetch(self, ask: Ask, topic: str) -> dict[str, Any]:
        from google.protobuf.json_format import MessageToDict

        status, body = ask("POST", _SERVICE + _METHODS[topic], b"" if topic == "index" else self._named())
        reply = getattr(messages(), topic.title()).FromString(body if status == 200 else b"")
        return dict(MessageToDict(reply, preserving_proto_field_name=True))

    def model_ready(self, ask: Ask) -> bool | None:
        status, body = ask("POST", f"{_SERVICE}ModelReady", self._named())
        return messages().Ready.FromString(body).ready if status == 200 else {404: None, 503: False}.get(status, True)

    def ready_made(self, body: bytes) -> Request:
        from loadstone.protocols.schemas import from_json

        return self._addressed(from_json(body, messages().ModelInferRequest()))

    def encode(self, sample: Arrays) -> Request:
        request = messages().ModelInferRequest()
        for name, array in sample.items():
            request.inputs.add(name=name, datatype=datatype_of(name, array.dtype), shape=array.shape)
            request.raw_input_contents.append(to_raw(array))
        return self._addressed(request)

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        reply, outputs = messages().Reply.FromString(body), {}
        raw = reply.raw_output_contents
        if raw and len(raw) != len(reply.outputs):
            raise InputError(f"the reply has {len(reply.outputs)} outputs, but the bytes of {len(raw)}.")
        for number, tensor in enumerate(reply.outputs):
            name, shape = tensor.name, tuple(tensor.shape)
            if (dtype := NUMPY_TYPES.get(tensor.datatype)) is None:
                raise InputError(
                    f"output '{name}' is {tensor.datatype}, which cannot be read. Leave it out with nodes.outputs."
                )
            if raw:
                outputs[name] = from_raw(name, raw[number], dtype, shape)
            else:
                values = [value for _, listed in tensor.contents.ListFields() for value in listed]
                outputs[name] = np.array(values, dtype).reshape(shape)
        return outputs

    def _named(self) -> bytes:
        return bytes(messages().Named(name=self.model, version=self.options.version).SerializeToString())

    def _addressed(self, request: Any) -> Request:
        request.model_name, request.model_version = self.model, self.options.version or request.model_version
        for name in self.options.outputs:
            request.outputs.add(name=name)
        return _INFER, (), request.SerializeToString()
