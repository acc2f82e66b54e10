"""Speaks KServe v2 over gRPC, as the protocols `kserve-grpc` and `triton-grpc`."""

from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.protocols.kserve import KServe, Readiness, Topic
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
# For each type, the field that lists its values where they are not sent as raw bytes. FP16 has none.
_CONTENTS = {
    "BOOL": "bool_contents",
    "BYTES": "bytes_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
}


@cache
def messages() -> SimpleNamespace:
    return load_messages("kserve")


class KServeGrpc(KServe):
    """KServe v2 and Triton over gRPC."""

    transport = "grpc"

    def fetch(self, ask: Ask, topic: Topic, step: str | None = None) -> dict[str, Any]:
        method, message = _TOPICS[topic]
        status, body = ask("POST", _SERVICE + method, b"" if topic == "index" else self._named(step))
        return to_document(getattr(messages(), message).FromString(body)) if status == 200 else {}

    def model_ready(self, ask: Ask) -> Readiness:
        status, body = ask("POST", f"{_SERVICE}ModelReady", self._named())
        if status == 200:
            return Readiness(bool(messages().Ready.FromString(body).ready))
        # A server with no such method is judged by its first sample.
        return Readiness(None if status == 404 else status != 503, body)

    def ready_made(self, body: bytes) -> Request:
        return self._addressed(from_json(body, messages().ModelInferRequest()))

    def encode(self, sample: Arrays) -> Request:
        request = messages().ModelInferRequest()
        for name, array in sample.items():
            tensor = request.inputs.add(name=name, datatype=datatype_of(name, array.dtype), shape=array.shape)
            if self.options.binary is False:
                _list_contents(tensor, array)
            else:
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
            if name in outputs:
                raise InputError(f"the reply has two outputs named '{name}'.")
            outputs[name] = from_raw(name, raw[number], dtype, shape) if raw else _read_contents(tensor, dtype)
        return outputs

    def _named(self, step: str | None = None) -> bytes:
        named = messages().Named(name=step) if step else messages().Named(name=self.model, version=self.options.version)
        return bytes(named.SerializeToString())

    def _addressed(self, request: Any) -> Request:
        request.model_name = self.model
        if self.options.version:
            request.model_version = self.options.version
        for name in self.options.outputs:
            request.outputs.add(name=name)
        return _INFER, (), request.SerializeToString()


def _list_contents(tensor: Any, array: NDArray[Any]) -> None:
    if tensor.datatype not in _CONTENTS:
        raise InputError(f"'{tensor.name}' is {tensor.datatype}, which gRPC carries only raw. Remove nodes.binary")
    getattr(tensor.contents, _CONTENTS[tensor.datatype]).extend(array.ravel().tolist())


def _read_contents(tensor: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    values = [value for _, listed in tensor.contents.ListFields() for value in listed]
    if any(isinstance(value, bytes) != dtype.hasobject for value in values[:1] + values[-1:]):
        raise InputError(f"'{tensor.name}' is {tensor.datatype}, but its values are of another kind.")
    try:
        with np.errstate(over="raise"):
            array = np.array(values, dtype)
        if dtype.kind in "biu" and array.tolist() != values:
            raise ValueError("it would change them")
        return array.reshape(tuple(tensor.shape))
    except (ValueError, ArithmeticError) as error:
        raise InputError(
            f"the {len(values):,} values of '{tensor.name}' do not fit {tensor.datatype} {tensor.shape} ({error})."
        ) from error
