"""Reads the JSON file that perf_analyzer takes as `--input-data`: a list of steps, each with flat values."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from loadstone import InputError, Tensor
from loadstone_datasets.files.json_arrays import is_base64, to_array

Step: TypeAlias = Mapping[str, JsonValue]
_LENGTH_BYTES = 4


def is_input_data(document: JsonValue) -> bool:
    first = document.get("data") if isinstance(document, dict) else None
    if not isinstance(first, list):
        return False
    while isinstance(first, list) and first:
        first = first[0]
    return isinstance(first, dict) and not is_base64(first)


def read_steps(path: Path, document: Step, key: str, warn: Callable[[str], None]) -> list[Step]:
    entries = document.get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"{path}: '{key}' is not a list. Give it an object for each request.")
    if key == "data" and any(isinstance(entry, list) for entry in entries):
        warn(f"{path.name} holds sequences, whose steps are sent as unrelated requests, in no fixed order.")
    steps: list[Step] = []
    for step in (step for entry in entries for step in (entry if isinstance(entry, list) else [entry])):
        if not isinstance(step, dict):
            raise InputError(f"{place(path, len(steps))} of '{key}': not an object. Map names to their values in it.")
        steps.append(step)
    return steps


def read_column(path: Path, steps: list[Step], name: str, tensor: Tensor | None, *, shaped: bool) -> list[NDArray[Any]]:
    """Returns an array for each step. If `shaped`, it has the step's own shape, or else the tensor's."""
    column = []
    for row, step in enumerate(steps):
        try:
            if step.keys() != steps[0].keys():
                raise InputError(
                    f"the names are {list(step)}, but the first step has {list(steps[0])}. Make them alike."
                )
            value = step[name]
            content, shape = value, None
            if isinstance(value, dict):
                content = {"b64": value["b64"]} if "b64" in value else value.get("content")
                shape = value.get("shape")
            array = _values(name, content, tensor)
            column.append(_shaped(name, array, shape, tensor) if shaped else array)
        except InputError as error:
            raise InputError(f"{place(path, row)}: {error}") from error
    return column


def place(path: Path, row: int) -> str:
    return f"{path}, step {row + 1}"


def _values(name: str, content: JsonValue, tensor: Tensor | None) -> NDArray[Any]:
    array = to_array(name, content)
    if not is_base64(content):
        return array
    # Here base64 holds a whole tensor's bytes.
    raw: bytes = array.item()
    if tensor is None:
        raise InputError(f"'{name}' is raw bytes of an unknown type. Set dataset.inputs: {{{name}: {{dtype: TYPE}}}}.")
    if tensor.dtype == "bytes":
        return np.array(_strings(raw), object)
    if len(raw) % tensor.numpy_dtype.itemsize:
        raise InputError(f"'{name}' has {len(raw):,} bytes, which are no whole number of {tensor.dtype}. Correct it.")
    return np.frombuffer(raw, tensor.numpy_dtype).copy()


def _strings(raw: bytes) -> list[bytes]:
    """Splits strings that each follow their length, as Triton sends them. Any other bytes are one string."""
    strings, end = [], 0
    while end < len(raw):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(raw[end:start], "little")
        strings.append(raw[start:end])
    return strings if strings and end == len(raw) else [raw]


def _shaped(name: str, array: NDArray[Any], own_shape: JsonValue, tensor: Tensor | None) -> NDArray[Any]:
    if own_shape is not None:
        sizes = to_array("shape", own_shape)
        if sizes.ndim != 1 or sizes.dtype.kind != "i" or (sizes < 0).any():
            raise InputError(f"the shape of '{name}' is {own_shape!s:.40}. Give a list of whole numbers.")
        shape = sizes.tolist()
    elif tensor is None or (not tensor.shape and "shape" not in tensor.model_fields_set):
        return array
    else:
        shape = list(tensor.shape)
    fixed = math.prod(size for size in shape if size != -1)
    fits = array.size % fixed == 0 if -1 in shape else array.size == fixed
    if not fits or shape.count(-1) > 1:
        raise InputError(
            f"'{name}' has {array.size:,} values, which do not settle the shape {shape}. Correct them, or give the "
            'step {"content": [...], "shape": [...]}, without the batch axis.'
        )
    return array.reshape(shape)
