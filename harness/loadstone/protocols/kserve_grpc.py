"""Speaks KServe v2 over gRPC, as the protocols `kserve-grpc` and `triton-grpc`."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from loadstone.protocols.kserve import KServe, Topic
from loadstone.protocols.kserve_codec import NUMPY_TYPES, datatype_of
from loadstone.protocols.protobuf_messages import from_json, load_messages, to_document
from loadstone.protocols.raw_tensors import from_raw, to_raw
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Request
from loadstone.sdk.signature import Arrays

_SERVICE = "/inference.GRPCInferenceService/"
_INFER = f"{_SERVICE}ModelInfer"
# For each topic, the method that gives it and the message that it comes in.
_TOPICS = {
    "index": ("RepositoryIndex", "Index"),
    "metadata": ("ModelMetadata", "Metadata"),
    "config": ("ModelConfig", "Config"),
    "stats": ("ModelStatistics", "Stats"),
}


@cache
def messages() -> SimpleNamespace:
    return load_messages("kserve")


class KServeGrpc(KServe):
    """KServe v2 and Triton over gRPC."""

    transport = "grpc"

    def fetch(self, ask: Ask, topic: Topic) -> dict[str, Any]:
        method, message = _TOPICS[topic]
        status, body = ask("POST", _SERVICE + method, b"" if topic == "index" else self._named())
        return to_document(getattr(messages(), message).FromString(body)) if status == 200 else {}

    def model_ready(self, ask: Ask) -> bool | None:
        status, body = ask("POST", f"{_SERVICE}ModelReady", self._named())
        if status == 200:
            return bool(messages().Ready.FromString(body).ready)
        if status == 404:
            return None
        # A server with no such method is judged by its first sample.
        return status != 503

    def ready_made(self, body: bytes) -> Request:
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
        request.model_name = self.model
        if self.options.version:
            request.model_version = self.options.version
        for name in self.options.outputs:
            request.outputs.add(name=name)
        return _INFER, (), request.SerializeToString()
