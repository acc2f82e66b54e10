"""Turns arrays into TensorFlow's TensorProto and back, and reads its signatures."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from loadstone.protocols.raw_tensors import from_raw, value_count
from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.signature import Signature, Tensor

# Each type's number, our name for it, and the field that lists its values.
TYPES = {
    "DT_FLOAT": (1, "float32", "float_val"),
    "DT_DOUBLE": (2, "float64", "double_val"),
    "DT_INT32": (3, "int32", "int_val"),
    "DT_UINT8": (4, "uint8", "int_val"),
    "DT_INT16": (5, "int16", "int_val"),
    "DT_INT8": (6, "int8", "int_val"),
    "DT_STRING": (7, "bytes", "string_val"),
    "DT_INT64": (9, "int64", "int64_val"),
    "DT_BOOL": (10, "bool", "bool_val"),
    "DT_UINT16": (17, "uint16", "int_val"),
    "DT_HALF": (19, "float16", "half_val"),
    "DT_UINT32": (22, "uint32", "uint32_val"),
    "DT_UINT64": (23, "uint64", "uint64_val"),
}
_BY_NUMBER = {number: (Tensor(dtype=dtype).numpy_dtype, field) for number, dtype, field in TYPES.values()}
_NUMBERS = {dtype: number for number, (dtype, _) in _BY_NUMBER.items()}
_MOST_VALUES = 1 << 28


class _Shape(TypedDict, total=False):
    # Each axis has a `size`, which is a number written as text.
    dim: list[dict[str, str]]
    unknown_rank: bool


class _TensorInfo(TypedDict, total=False):
    dtype: str
    tensor_shape: _Shape


class _SignatureDef(TypedDict, total=False):
    inputs: dict[str, _TensorInfo]
    outputs: dict[str, _TensorInfo]


def fill_proto(proto: Any, array: NDArray[Any]) -> None:
    proto.dtype = _NUMBERS[array.dtype]
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    if array.dtype.hasobject:
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = array.tobytes()


def from_proto(name: str, proto: Any) -> NDArray[Any]:
    shape = tuple(axis.size for axis in proto.tensor_shape.dim)
    if proto.dtype not in _BY_NUMBER or value_count(name, shape) > _MOST_VALUES:
        raise InputError(f"output '{name}' has the type {proto.dtype} and shape {list(shape)}, which cannot be read.")
    (dtype, field), count = _BY_NUMBER[proto.dtype], math.prod(shape)
    if content := proto.tensor_content:
        return (
            _strings(name, content, count).reshape(shape) if dtype.hasobject else from_raw(name, content, dtype, shape)
        )
    listed = list(getattr(proto, field))
    if len(listed) > count or (count and not listed):
        raise InputError(f"output '{name}' has {len(listed):,} values for the shape {list(shape)}.")
    # Halves travel as their bit patterns, and a short list repeats its last value.
    try:
        values = np.array(listed, np.uint16).view(dtype) if field == "half_val" else np.array(listed, dtype)
    except OverflowError as error:
        raise InputError(f"output '{name}' has a value that {dtype} cannot hold ({error}).") from error
    if len(values) < count:
        values = values[np.arange(count).clip(max=len(values) - 1)]
    return values.reshape(shape)


def _strings(name: str, content: bytes, count: int) -> NDArray[Any]:
    """Reads TensorFlow's raw form of strings: every length as a varint, and then all their bytes."""
    lengths: list[int] = []
    position = length = shift = 0
    # A length has at most 32 bits.
    while len(lengths) < count and position < len(content) and shift < 32:
        byte = content[position]
        position += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) != count or position + sum(lengths) != len(content):
        raise InputError(f"the {len(content):,} bytes of '{name}' are not {count:,} lengths and their strings.")
    return np.array([content[start:end] for start, end in pairwise(accumulate(lengths, initial=position))], object)


def refuse_failed_load(model: str | None, errors: Sequence[str]) -> None:
    """Raises RunError if there are errors. Give it those of the versions, once all have reached their last state."""
    if error := next(filter(None, errors), None):
        raise RunError(f"'{model}' failed to load. Mend it on the server, which says: {' '.join(error.split())[:600]}")


def types_of_any_rank(signature: _SignatureDef) -> dict[str, str]:
    """Gives the type of each input of unknown rank, which a `Signature` can only leave wholly open."""
    return {
        name: TYPES[info["dtype"]][1]
        for name, info in signature.get("inputs", {}).items()
        if _shape(info) is None and info.get("dtype") in TYPES
    }


def read_signature(signatures: Mapping[str, _SignatureDef], chosen: str) -> Signature:
    """Reads the chosen one of a model's signatures, from their JSON form."""
    if chosen not in signatures:
        names = ", ".join(name for name in signatures if not name.startswith("__"))
        raise InputError(f"the model has no signature '{chosen}'. Set nodes.signature to one of: {names}.")
    inputs, outputs = signatures[chosen].get("inputs", {}), signatures[chosen].get("outputs", {})
    shapes = [_shape(info) for info in [*inputs.values(), *outputs.values()]]
    batched = all(shape is None or shape[:1] == (-1,) for shape in shapes)
    return Signature(
        inputs={name: _tensor(info, batched=batched) for name, info in inputs.items()},
        outputs={name: _tensor(info, batched=batched) for name, info in outputs.items()},
        batched=batched,
    )


def _tensor(info: _TensorInfo, *, batched: bool) -> Tensor | None:
    shape = _shape(info)
    if shape is None or info.get("dtype") not in TYPES:
        return None
    _, dtype, _ = TYPES[info["dtype"]]
    return Tensor(shape=shape[1:] if batched else shape, dtype=dtype)


def _shape(info: _TensorInfo) -> tuple[int, ...] | None:
    shape = info.get("tensor_shape", {})
    if shape.get("unknown_rank"):
        return None
    sizes = [int(axis.get("size", 0)) for axis in shape.get("dim", ())]
    # An axis with no size is taken to be open.
    return tuple(-1 if size == 0 else size for size in sizes)
