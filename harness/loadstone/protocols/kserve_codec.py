"""Writes and reads KServe v2's HTTP bodies, as JSON or with binary tensors, for the client and the node alike."""

import math
import struct
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from loadstone.protocols.json_values import MAX_RANK, parse_object, parse_reply, to_array, to_json
from loadstone.protocols.pieces import LARGE_BODY_BYTES
from loadstone.protocols.raw_tensors import from_raw, raw_view, to_raw
from loadstone.protocols.sliced_json import SLICE_VALUES, sliced_json
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import JSON_HEADERS
from loadstone.sdk.signature import Arrays, Tensor

Side: TypeAlias = Literal["inputs", "outputs"]
Headers: TypeAlias = tuple[tuple[str, str], ...]

DTYPES = {
    "BOOL": "bool",
    "BYTES": "bytes",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "UINT32": "uint32",
    "UINT64": "uint64",
}
NUMPY_TYPES = {datatype: Tensor(dtype=dtype).numpy_dtype for datatype, dtype in DTYPES.items()}
_DATATYPES = {dtype: datatype for datatype, dtype in NUMPY_TYPES.items()}
_STRUCT_CODES = {"FP32": "f", "FP64": "d", "INT32": "i", "INT64": "q"}
_LENGTH_HEADER = "Inference-Header-Content-Length"
LENGTH_KEY = _LENGTH_HEADER.lower().encode()
# A binary body's JSON part repeats from one request to the next, so small ones are parsed once.
_REMEMBERED_BYTES = 4096


@dataclass(frozen=True)
class _Layout:
    """Says where a body's tensors are, as its JSON part gives it."""

    document: Mapping[str, object]
    inline: Arrays
    # Name, shape, type, offset within the body, and for strings their size.
    binary: list[tuple[str, tuple[int, ...], np.dtype[Any], int, int | None]]
    size: int


def encode_binary(side: Side, arrays: Arrays, fields: bytes) -> tuple[Headers, bytes]:
    """Writes every tensor as binary data. `fields` is a JSON object with the document's other keys."""
    headers, parts = binary_parts(side, arrays, fields)
    return headers, b"".join(parts)


def binary_parts(side: Side, arrays: Arrays, fields: bytes) -> tuple[Headers, list[bytes | memoryview]]:
    """Gives the body of `encode_binary` in parts. A large tensor's is its own memory."""
    parts: list[bytes | memoryview] = [b""]
    layout = []
    for name, array in arrays.items():
        parts.append(tail := raw_view(array) if array.nbytes > LARGE_BODY_BYTES else to_raw(array))
        layout.append((name, array.dtype, array.shape, len(tail)))
    parts[0], headers = _binary_head(side, tuple(layout), fields)
    return headers, parts


def encode_mixed(
    side: Side, arrays: Arrays, fields: Mapping[str, object], binary: Collection[str] = ()
) -> tuple[Headers, bytes]:
    """Writes the tensors as JSON, but for those named in `binary`."""
    tails = {name: to_raw(array) for name, array in arrays.items() if name in binary}
    tensors = [
        _entry(name, array.dtype, array.shape, len(tails[name]) if name in tails else _listed(name, array))
        for name, array in arrays.items()
    ]
    head = to_json({**fields, side: tensors}, list(arrays.values()))
    return (_binary_headers(head) if tails else JSON_HEADERS), b"".join([head, *tails.values()])


def encode_large(
    side: Side, arrays: Arrays, fields: Mapping[str, object], binary: Collection[str] = ()
) -> tuple[Headers, bytes]:
    """Writes the same as `encode_mixed`, but long runs of JSON numbers in slices, so that other threads can run."""
    numbers = {name: array for name, array in arrays.items() if name not in binary and not array.dtype.hasobject}
    if sum(array.size for array in numbers.values()) <= SLICE_VALUES:
        return encode_mixed(side, arrays, fields, binary)
    tails = {name: to_raw(array) for name, array in arrays.items() if name in binary}
    contents: dict[str, object] = {name: len(tail) for name, tail in tails.items()}
    contents |= {name: sliced_json(array.ravel()) for name, array in numbers.items()}
    tensors = [
        _entry(name, array.dtype, array.shape, contents[name] if name in contents else _listed(name, array))
        for name, array in arrays.items()
    ]
    head = orjson.dumps({**fields, side: tensors})
    return (_binary_headers(head) if tails else JSON_HEADERS), b"".join([head, *tails.values()])


def decode(side: Side, headers: Mapping[bytes, bytes], body: bytes | memoryview) -> tuple[Arrays, Mapping[str, Any]]:
    """Gives the tensors, and the JSON document that described them. Raises InputError naming any fault."""
    declared = headers.get(LENGTH_KEY)
    if declared is not None and not (declared.isdigit() and len(declared) < 20 and int(declared) <= len(body)):
        raise InputError(f"{_LENGTH_HEADER} is {declared[:20]!r}, but the body has {len(body):,} bytes.")
    head = bytes(body[: int(declared)] if declared else body)
    read_layout = _remembered_layout if declared and len(head) <= _REMEMBERED_BYTES else _layout
    layout = read_layout(side, head)
    if layout.size != len(body):
        raise InputError(
            f"the {side} need {layout.size - len(head):,} bytes of binary data, but {len(body) - len(head):,} came."
        )
    arrays: dict[str, NDArray[Any]] = {}
    for name, shape, dtype, offset, size in layout.binary:
        if size is None:
            arrays[name] = np.ndarray(shape, dtype, body, offset)
        else:
            arrays[name] = from_raw(name, bytes(body[offset : offset + size]), dtype, shape)
    return ({**layout.inline, **arrays} if layout.inline else arrays), layout.document


def decode_reply(headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
    """Reads a reply of plain JSON numbers five times as fast as `decode`, and leaves any other reply to that."""
    if LENGTH_KEY not in headers:
        try:
            reply = orjson.loads(body)
            tensors, outputs = reply["outputs"], {}
            for tensor in tensors:
                shape, dtype, pack = _packer(tensor["name"], tensor["datatype"], *tensor["shape"])
                outputs[tensor["name"]] = np.ndarray(shape, dtype, pack(*tensor["data"]))
            if len(outputs) == len(tensors) > 0 and not (reply.get("error") or reply.get("errors")):
                return outputs
        except (ValueError, TypeError, KeyError, OverflowError, struct.error):
            pass
    return decode("outputs", headers, body)[0]


@lru_cache(1024, typed=True)
def _packer(name: str, datatype: str, *sizes: int) -> tuple[tuple[int, ...], np.dtype[Any], Callable[..., bytes]]:
    """Gives a tensor's shape and type, and a function that packs its values or refuses their count, type or range."""
    _, shape, dtype = _declaration("outputs", {"name": name, "datatype": datatype, "shape": list(sizes)})
    return shape, dtype, struct.Struct(f"<{math.prod(shape)}{_STRUCT_CODES[datatype]}").pack


def tensor_metadata(tensors: Mapping[str, Tensor | None]) -> list[dict[str, object]]:
    return [
        {
            "name": name,
            "datatype": _DATATYPES[tensor.numpy_dtype],
            "shape": [1 if tensor.per_sample else -1, *tensor.shape],
        }
        for name, tensor in tensors.items()
        if tensor
    ]


@lru_cache(1024)
def _binary_head(
    side: Side, tensors: tuple[tuple[str, np.dtype[Any], tuple[int, ...], int], ...], fields: bytes
) -> tuple[bytes, Headers]:
    head = orjson.dumps({**orjson.loads(fields), side: [_entry(*tensor) for tensor in tensors]})
    return head, _binary_headers(head)


def _binary_headers(head: bytes) -> Headers:
    return ("Content-Type", "application/octet-stream"), (_LENGTH_HEADER, str(len(head)))


def datatype_of(name: str, dtype: np.dtype[Any]) -> str:
    if dtype not in _DATATYPES:
        raise InputError(f"'{name}' has the type {dtype}, which cannot be sent. Use booleans, numbers or bytes.")
    return _DATATYPES[dtype]


def _entry(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], content: object) -> dict[str, object]:
    """Makes a tensor's JSON object. `content` is the size of its binary data, or else its values."""
    entry = {"name": name, "datatype": datatype_of(name, dtype), "shape": shape}
    if type(content) is int:
        return {**entry, "parameters": {"binary_data_size": content}}
    return {**entry, "data": content}


def _listed(name: str, array: NDArray[Any]) -> Any:
    try:
        return [text.decode() for text in array.flat] if array.dtype.hasobject else array.ravel()
    except UnicodeDecodeError:
        raise InputError(
            f"'{name}' holds bytes that are not UTF-8, which JSON cannot carry. Use binary tensors or gRPC."
        ) from None


def _layout(side: Side, head: bytes) -> _Layout:
    document = parse_reply(head) if side == "outputs" else parse_object(head)
    tensors = document.get(side)
    if not isinstance(tensors, list) or not tensors:
        raise InputError(f"the body needs a list of one or more `{side}`; it starts {head[:80]!r}.")
    inline, binary, offset = {}, [], len(head)
    names: set[str] = set()
    for tensor in tensors:
        name, shape, dtype = _declaration(side, tensor)
        if name in names:
            raise InputError(f"'{name}' appears twice in `{side}`.")
        names.add(name)
        count, parameters = math.prod(shape), tensor.get("parameters")
        if isinstance(parameters, dict) and "binary_data_size" in parameters:
            size = parameters["binary_data_size"]
            if type(size) is not int or (size < 4 * count if dtype.hasobject else size != count * dtype.itemsize):
                raise InputError(
                    f"'{name}' has binary_data_size {size!r:.30}, but the shape {list(shape)} "
                    f"of {tensor['datatype']} needs {'more' if dtype.hasobject else count * dtype.itemsize}."
                )
            binary.append((name, shape, dtype, offset, size if dtype.hasobject else None))
            offset += size
        elif "data" not in tensor:
            raise InputError(f"'{name}' has neither `data` nor parameters.binary_data_size.")
        elif (values := to_array(name, tensor["data"], dtype.name)).size != count:
            raise InputError(f"'{name}' has {values.size:,} values, but the shape {list(shape)} needs {count:,}.")
        else:
            inline[name] = values.reshape(shape)
    return _Layout(document, inline, binary, offset)


_remembered_layout = lru_cache(1024)(_layout)


def _declaration(side: Side, tensor: Any) -> tuple[str, tuple[int, ...], np.dtype[Any]]:
    if not isinstance(tensor, dict) or not isinstance(name := tensor.get("name"), str) or len(name) > 256:
        raise InputError(f"each of `{side}` must be an object with a `name` of at most 256 characters.")
    shape, datatype = tensor.get("shape"), tensor.get("datatype")
    if not isinstance(datatype, str) or datatype not in DTYPES:
        raise InputError(f"'{name}' needs a `datatype` from {', '.join(DTYPES)}.")
    if not (
        isinstance(shape, list)
        and len(shape) <= MAX_RANK
        and all(type(size) is int and size >= 0 for size in shape)
        and math.prod(filter(None, shape)) < 2**48
    ):
        raise InputError(f"'{name}' needs a `shape`: at most {MAX_RANK} whole numbers, none negative or absurd.")
    return name, tuple(shape), NUMPY_TYPES[datatype]
