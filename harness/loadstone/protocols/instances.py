"""Writes and reads tensors as the nested lists of TF Serving's REST and of Vertex, in rows or in columns."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.protocols.json_values import ERROR_KEYS, is_empty, refuse_error, to_array
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Arrays, Tensor

# Text holds no control characters but tabs and line ends.
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")


def nested(array: NDArray[Any]) -> Any:
    """Makes an array ready to be written as JSON. Numbers stay an array, which the writer takes whole."""
    if not array.dtype.hasobject:
        return np.ascontiguousarray(array) if array.ndim else array[()]
    return np.array([_string(text) for text in array.flat], object).reshape(array.shape).tolist()


def to_rows(sample: Arrays, *, named: bool) -> Any:
    if len(sample) == 1 and not named:
        return nested(*sample.values())
    items = len(next(iter(sample.values())))
    return [{name: nested(array[row, ...]) for name, array in sample.items()} for row in range(items)]


def from_rows(rows: Any, declared: Mapping[str, Tensor | None]) -> Arrays:
    if not isinstance(rows, list) or not rows:
        raise InputError(f"`predictions` must be a list with an entry for each item, but is {str(rows)[:60]}.")
    if not is_named(rows[0]):
        return from_columns(rows, declared)
    if not all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        raise InputError("the entries of `predictions` differ in their keys.")
    return from_columns({name: [row[name] for row in rows] for name in rows[0]}, declared)


def from_columns(columns: Any, declared: Mapping[str, Tensor | None]) -> Arrays:
    if not is_named(columns):
        # A lone output loses its name on the wire.
        name = next(iter(declared)) if len(declared) == 1 else "predictions"
        return {name: _array(name, columns, declared.get(name))}
    outputs = {}
    # Servers write these from a map, which has no order, and a reply's bytes must have one.
    for name in sorted(columns):
        may_report = name in ERROR_KEYS and name not in declared
        if may_report and is_empty(columns[name]):
            continue
        outputs[name] = array = _array(name, columns[name], declared.get(name))
        # Numbers by that name may be what the model predicts.
        if may_report and array.dtype.kind in "Ob":
            refuse_error({name: columns[name]})
    return outputs


def to_strings(name: str, values: Any) -> NDArray[Any]:
    """Reads values that are no regular array of numbers as byte strings."""
    leaves = np.array(values, object)
    return np.array([_bytes(name, leaf) for leaf in leaves.flat], object).reshape(leaves.shape)


def is_named(value: Any) -> bool:
    """Says whether this is an object of named values, and not the object that wraps a binary string."""
    return isinstance(value, dict) and value.keys() != {"b64"}


def _string(text: bytes) -> Any:
    try:
        if not _BINARY.search(decoded := text.decode()):
            return decoded
    except UnicodeDecodeError:
        pass
    return {"b64": base64.b64encode(text).decode()}


def _array(name: str, values: Any, tensor: Tensor | None) -> NDArray[Any]:
    try:
        array = to_array(name, values, tensor.dtype if tensor and tensor.dtype != "bytes" else None)
    except InputError:
        if tensor and tensor.dtype != "bytes":
            raise
        return to_strings(name, values)
    if not tensor:
        return array.astype(np.float32) if array.dtype.kind == "f" else array
    if array.size or -1 not in tensor.shape:
        return array
    # An empty list shows neither its type nor the axes within it.
    inner = [max(size, 0) for size in tensor.shape[tensor.shape.index(-1) + 1 :]]
    return np.empty((*array.shape, *inner), tensor.numpy_dtype)


def _bytes(name: str, leaf: Any) -> bytes:
    """Reads one value as a byte string. Whatever is not a string is kept as its JSON."""
    if isinstance(leaf, str):
        return leaf.encode()
    if leaf is None:
        raise InputError(f"'{name}' holds null in place of a value.")
    if isinstance(leaf, dict) and not is_named(leaf):
        return base64.b64decode(leaf["b64"])
    return b"" if is_empty(leaf) else json.dumps(leaf, sort_keys=True).encode()


def wanted_outputs(outputs: Arrays, wanted: list[str]) -> Arrays:
    """Drops the outputs that were not asked for, since these protocols cannot ask the server to."""
    if missing := [name for name in wanted if name not in outputs]:
        raise InputError(f"the reply has the outputs {list(outputs)}, without '{missing[0]}'.")
    return {name: outputs[name] for name in wanted} if wanted else outputs
