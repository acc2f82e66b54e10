"""Writes and reads KServe's raw form of a tensor: little-endian values, or each byte string after its length."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.errors import InputError


def to_raw(array: NDArray[Any]) -> bytes:
    if not array.dtype.hasobject:
        return array.tobytes()
    return b"".join([len(text).to_bytes(4, "little") + text for text in array.flat])


def raw_view(array: NDArray[Any]) -> bytes | memoryview:
    """Gives the same as `to_raw`, in the array's own memory where that has the form."""
    if array.dtype.hasobject or not array.size or not array.flags.c_contiguous:
        return to_raw(array)
    return array.reshape(-1).view(np.uint8).data


def from_raw(name: str, raw: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    count = math.prod(shape)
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
