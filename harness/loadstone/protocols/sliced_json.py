"""Writes a large array as JSON a slice at a time.

Written whole, it holds the GIL throughout, and needs an object for each row, or for each value if one is not finite.
"""

import io
from typing import Any

import orjson
from numpy.typing import NDArray

from loadstone.protocols.json_values import to_json

SLICE_VALUES = 1 << 15


def sliced_json(array: NDArray[Any]) -> orjson.Fragment:
    text = io.BytesIO()
    _write(array, text)
    return orjson.Fragment(text.getvalue())


def _write(array: NDArray[Any], text: io.BytesIO) -> None:
    if array.size <= SLICE_VALUES:
        text.write(to_json(array, [array]))
        return
    # It is 0 if even one row is more than a slice.
    rows = SLICE_VALUES // (array.size // len(array))
    for start in range(0, len(array), max(1, rows)):
        text.write(b"," if start else b"[")
        if rows:
            part = array[start : start + rows]
            text.write(to_json(part, [part])[1:-1])
        else:
            _write(array[start], text)
    text.write(b"]")
