"""Writes and reads KServe's raw form of a tensor: little-endian values, or each byte string after its length."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.errors import InputError

_MOST_AXES = 32


def to_raw(array: NDArray[Any]) -> bytes:
    if not array.dtype.hasobject:
        return array.tobytes()
    return b"".join([len(text).to_bytes(4, "little") + text for text in array.flat])


def raw_view(array: NDArray[Any]) -> bytes | memoryview:
    """Gives the same as `to_raw`, in the array's own memory where that has the form."""
    if array.dtype.hasobject or not array.size or not array.flags.c_contiguous:
        return to_raw(array)
    return array.reshape(-1).view(np.uint8).data


def value_count(name: str, shape: tuple[int, ...]) -> int:
    """Raises InputError for a shape that no array can have."""
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**48:
        raise InputError(f"'{name}' has the shape {list(shape)!s:.80}, which is negative or absurd.")
    return math.prod(shape)


def from_raw(name: str, raw: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    count = value_count(name, shape)
    if not dtype.hasobject:
        if len(raw) != count * dtype.itemsize:
            raise InputError(
                f"'{name}' has {len(raw):,} bytes, but {dtype} {list(shape)} needs {count * dtype.itemsize:,}."
            )
        return np.ndarray(shape, dtype, raw)
    texts, end = list[bytes](), 0
    while end < len(raw) and len(texts) < count:
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        texts.append(raw[start:end])
    if end != len(raw) or len(texts) != count:
        raise InputError(f"the {len(raw):,} bytes of '{name}' are not {count:,} strings, each after its length.")
    return np.array(texts, object).reshape(shape)
