"""Decodes the requests that are too costly for the event loop, within a small multiple of their size."""

import json
import math
from collections.abc import Mapping
from typing import Any

from loadstone.node.large_json import LargeJson, check_object_count
from loadstone.protocols import kserve_codec, mlperf_json
from loadstone.protocols.json_values import MAX_RANK
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Arrays

MAX_TENSORS = 4096
LENGTH_KEY = b"inference-header-content-length"
# About what Python spends on a string beyond its text, and on an array beyond its values.
_STRING_BYTES = 48
ARRAY_BYTES = 256


def json_part(headers: Mapping[bytes, bytes], body: bytes) -> bytes:
    """What a KServe body has before its binary tensors. The codec names the fault in a bad length."""
    declared = headers.get(LENGTH_KEY, b"")
    return body[: int(declared)] if declared.isdigit() and len(declared) < 20 else body


def decode_kserve(headers: Mapping[bytes, bytes], body: bytes) -> tuple[Arrays, Mapping[str, Any], int]:
    """The tensors, the document that described them, and about how many bytes they hold."""
    head = json_part(headers, body)
    parsed = LargeJson(head, b"data")
    tensors = _entries(parsed.document, "inputs")
    _entries(parsed.document, "outputs")
    strings = sum(_size(tensor) or 0 for tensor in tensors if tensor.get("datatype") == "BYTES")
    check_object_count(strings, len(body))
    converted = {}
    for tensor in filter(_has_json_values, tensors):
        name, shape = tensor["name"], tensor["shape"]
        array = parsed.array(name, tensor["data"], kserve_codec.NUMPY_TYPES[tensor["datatype"]].name)
        if array.size != (size := math.prod(shape)):
            raise InputError(f"'{name}' has {array.size:,} values, but the shape {shape} needs {size:,}.")
        converted[name] = array.reshape(shape)
        # The codec checks the rest of the request, and sees this tensor as an empty one.
        tensor.update(shape=[0], data=[])
    short_head = json.dumps(parsed.document, ensure_ascii=False, separators=(",", ":")).encode()
    del parsed, tensors
    if headers.get(LENGTH_KEY, b"").lstrip(b"0") == b"%d" % len(head):
        headers = {LENGTH_KEY: b"%d" % len(short_head)}
    elif LENGTH_KEY in headers:
        raise InputError(
            f"Inference-Header-Content-Length is {headers[LENGTH_KEY][:20]!r}, but the body has {len(body):,} bytes."
        )
    body = b"".join([short_head, memoryview(body)[len(head) :]])
    sample, request = kserve_codec.decode("inputs", headers, body)
    sample = {**sample, **converted}
    return sample, request, len(body) + bytes_held(sample)


def decode_mlperf(body: bytes) -> Arrays:
    parsed = LargeJson(body)
    query = mlperf_json.query_of(parsed.document)
    _check_tensor_count(len(query))
    return {name: parsed.array(name, values)[None] for name, values in query.items()}


def bytes_held(arrays: Arrays) -> int:
    """About what the arrays cost, leaving out the values of those that are views of a body."""
    held = 0
    for name, array in arrays.items():
        held += len(name) + ARRAY_BYTES
        if not isinstance(array.base, bytes):
            held += array.nbytes
        if array.dtype.hasobject:
            held += array.size * _STRING_BYTES + sum(map(len, array.flat))
    return held


def _has_json_values(tensor: Mapping[str, Any]) -> bool:
    """False for a faulty declaration too, which the codec refuses before it looks at the values."""
    name, datatype, parameters = tensor.get("name"), tensor.get("datatype"), tensor.get("parameters")
    if "data" not in tensor or (isinstance(parameters, dict) and "binary_data_size" in parameters):
        return False
    named = isinstance(name, str) and len(name) <= 256
    typed = isinstance(datatype, str) and datatype in kserve_codec.DTYPES
    return named and typed and _size(tensor) is not None


def _entries(document: Mapping[str, Any], side: str) -> list[dict[str, Any]]:
    listed = document.get(side)
    if not isinstance(listed, list):
        return []
    _check_tensor_count(len(listed))
    return [entry for entry in listed if isinstance(entry, dict)]


def _check_tensor_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise InputError(f"the request names {count:,} tensors, and a node takes at most {MAX_TENSORS:,}.")


def _size(tensor: Mapping[str, Any]) -> int | None:
    """The number of values in a tensor's declared shape, unless that is no shape."""
    shape = tensor.get("shape")
    if isinstance(shape, list) and len(shape) <= MAX_RANK and all(type(size) is int and size >= 0 for size in shape):
        return int(math.prod(shape))
    return None
