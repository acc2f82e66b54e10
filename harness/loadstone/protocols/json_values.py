"""JSON to and from arrays, strictly and quickly."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadstone.binding import cast
from loadstone.errors import InputError
from loadstone.plugins.protocol import Ask

MAX_RANK = 16


def parse_object(text: bytes) -> dict[str, Any]:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        value = _parse_with_nan(text, error)
    if not isinstance(value, dict):
        raise InputError(f"the body is the JSON {text[:40]!r}, but must be an object.")
    return value


def ask_json(ask: Ask, path: str, body: bytes = b"", kind: type = dict) -> Any:
    """A document that a server may or may not have. Empty unless it is JSON of this kind."""
    status, reply = ask("POST" if body else "GET", path, body)
    with suppress(ValueError):
        if status == 200 and isinstance(document := orjson.loads(reply), kind):
            return document
    return kind()


def to_json(value: Any, arrays: list[NDArray[Any]]) -> bytes:
    """`arrays` are those within `value`."""
    if all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays):
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ndarray.tolist)
    # orjson would write null. Model servers write NaN and Infinity.
    return json.dumps(value, default=np.ndarray.tolist).encode()


def to_array(name: str, values: Any, dtype: str | None = None) -> NDArray[Any]:
    if dtype == "object":
        texts = np.array(values, object)
        if not all(isinstance(text, str) for text in texts.flat):
            raise InputError(f"'{name}' must hold only strings.")
        return np.array([text.encode() for text in texts.flat], object).reshape(texts.shape)
    try:
        array = np.array(values)
    except ValueError:
        raise InputError(f"'{name}' is ragged or nested too deeply; it must be a regular array.") from None
    if array.dtype.kind not in "biuf" or array.ndim > MAX_RANK:
        raise InputError(f"'{name}' must hold only numbers, in at most {MAX_RANK} dimensions.")
    if (
        dtype == "uint64"
        and array.dtype.kind == "f"
        and all(type(value) is int for value in np.array(values, object).flat)
    ):
        # NumPy reads a mixture of small and huge integers as floats, which loses bits.
        cast(name, array.clip(max=0), dtype)
        return np.array(values, dtype)
    return cast(name, array, dtype) if dtype else array


def _parse_with_nan(text: bytes, error: orjson.JSONDecodeError) -> Any:
    if b"NaN" in text or b"Infinity" in text:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    fault = f"is not JSON ({error.msg}); it starts {text[:40]!r}" if text else "is empty"
    raise InputError(f"the body {fault}.")
