"""Decodes the requests that are too costly for the event loop, within a small multiple of their size."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import JsonValue

from loadstone.node.large_json import LargeJson, check_object_count
from loadstone.protocols import kserve_codec, mlperf_json
from loadstone.protocols.json_values import MAX_RANK
from loadstone.protocols.kserve_codec import LENGTH_KEY
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Arrays

MAX_TENSORS = 4096
# About what Python spends on a string beyond its text, and on an array beyond its values.
_STRING_BYTES = 48
ARRAY_BYTES = 256


@dataclass(frozen=True)
class _JsonTensor:
    """Describes a tensor whose values are in the JSON, and not in the binary part."""

    name: str
    dtype: str
    shape: list[int]


def json_part(headers: Mapping[bytes, bytes], body: bytes | memoryview) -> bytes:
    """Return what a KServe body has before its binary tensors. The codec names the fault in a bad length."""
    declared = headers.get(LENGTH_KEY, b"")
    return bytes(body[: int(declared)] if declared.isdigit() and len(declared) < 20 else body)


def decode_kserve(headers: Mapping[bytes, bytes], body: bytes) -> tuple[Arrays, Mapping[str, JsonValue], int]:
    """Return the tensors, the document that described them, and about how many bytes they hold."""
    head = json_part(headers, body)
    parsed = LargeJson(head, b"data")
    entries = _entries(parsed.document, "inputs")
    # Only to check how many there are.
    _entries(parsed.document, "outputs")
    string_shapes = (_shape(entry) for entry in entries if entry.get("datatype") == "BYTES")
    check_object_count(sum(math.prod(shape) for shape in string_shapes if shape is not None), len(body))
    converted = {}
    for entry in entries:
        if (tensor := _json_tensor(entry)) is None:
            continue
        array = parsed.array(tensor.name, entry["data"], tensor.dtype)
        if array.size != (size := math.prod(tensor.shape)):
            raise InputError(f"'{tensor.name}' has {array.size:,} values, but the shape {tensor.shape} needs {size:,}.")
        converted[tensor.name] = array.reshape(tensor.shape)
        # The codec checks the rest of the request, and sees this tensor as an empty one.
        entry.update(shape=[0], data=[])
    short_head = json.dumps(parsed.document, ensure_ascii=False, separators=(",", ":")).encode()
    del parsed, entries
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
    """Estimate what the arrays cost, leaving out the values of those that are views of a body."""
    held = 0
    for name, array in arrays.items():
        held += len(name) + ARRAY_BYTES
        if not isinstance(array.base, bytes):
            held += array.nbytes
        if array.dtype.hasobject:
            held += array.size * _STRING_BYTES + sum(map(len, array.flat))
    return held


def _json_tensor(entry: Mapping[str, JsonValue]) -> _JsonTensor | None:
    """Return None for a binary tensor, and for a faulty declaration, which the codec refuses before its values."""
    name, datatype, parameters = entry.get("name"), entry.get("datatype"), entry.get("parameters")
    if "data" not in entry or (isinstance(parameters, dict) and "binary_data_size" in parameters):
        return None
    if not isinstance(name, str) or len(name) > 256:
        return None
    if not isinstance(datatype, str) or datatype not in kserve_codec.DTYPES:
        return None
    if (shape := _shape(entry)) is None:
        return None
    return _JsonTensor(name, kserve_codec.NUMPY_TYPES[datatype].name, shape)


def _entries(document: Mapping[str, JsonValue], side: str) -> list[dict[str, JsonValue]]:
    listed = document.get(side)
    if not isinstance(listed, list):
        return []
    _check_tensor_count(len(listed))
    return [entry for entry in listed if isinstance(entry, dict)]


def _check_tensor_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise InputError(f"the request names {count:,} tensors, and a node takes at most {MAX_TENSORS:,}.")


def _shape(entry: Mapping[str, JsonValue]) -> list[int] | None:
    """Return a tensor's declared shape, or None if that is no shape."""
    declared = entry.get("shape")
    if not isinstance(declared, list) or len(declared) > MAX_RANK:
        return None
    sizes = [size for size in declared if type(size) is int and size >= 0]
    return sizes if len(sizes) == len(declared) else None
