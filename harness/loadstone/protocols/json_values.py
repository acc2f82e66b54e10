"""Turns JSON into arrays and back, strictly and quickly."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadstone.sdk.binding import cast
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask

MAX_RANK = 16
ERROR_KEYS = ("error", "errors")


def parse_json(text: bytes) -> Any:
    """Parses JSON, and takes NaN and Infinity too, since model servers write them."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return _parse_with_nan(text, error)


def parse_object(text: bytes) -> dict[str, Any]:
    value = parse_json(text)
    if not isinstance(value, dict):
        raise InputError(f"the body is the JSON {text[:40]!r}, but must be an object.")
    return value


def parse_reply(text: bytes) -> dict[str, Any]:
    """Parses a server's JSON object, and refuses one that reports an error."""
    reply = parse_object(text)
    refuse_error(reply)
    return reply


def refuse_error(reply: Mapping[str, object]) -> None:
    """Raises InputError if the object reports an error, whatever else it holds."""
    for key in ERROR_KEYS:
        if key in reply and _is_report(reply[key]):
            raise InputError(f"the reply reports an error: {json.dumps(reply[key], ensure_ascii=False)[:1000]}")


def is_empty(value: Any) -> bool:
    """Says whether this is null, blank text, or a list or object of only those. 0 and false are values."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | dict):
        return all(map(is_empty, value.values() if isinstance(value, dict) else value))
    return value is None


def ask_json(ask: Ask, path: str, body: bytes = b"", kind: type = dict) -> Any:
    """Asks for a document that a server may not have. Gives an empty one unless it is JSON of this kind."""
    status, reply = ask("POST" if body else "GET", path, body)
    with suppress(ValueError):
        if status == 200 and isinstance(document := orjson.loads(reply), kind):
            return document
    return kind()


def to_json(value: Any, arrays: list[NDArray[Any]]) -> bytes:
    """Writes the value as JSON. `arrays` are those within it."""
    if all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays):
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY, default=_writable)
    # orjson would write null. Model servers write NaN and Infinity.
    return json.dumps(value, default=_writable).encode()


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


def _writable(value: NDArray[Any] | bytes) -> Any:
    return value.decode() if isinstance(value, bytes) else value.tolist()


def _is_report(error: Any) -> bool:
    """Says whether the value of an `error` key reports a failure."""
    # Null, false, 0 and empty text say that all is well. A fraction is a figure, such as a forecast's error.
    if isinstance(error, list | dict):
        return any(map(_is_report, error.values() if isinstance(error, dict) else error))
    return bool(error) and not isinstance(error, float)


def _parse_with_nan(text: bytes, error: orjson.JSONDecodeError) -> Any:
    if b"NaN" in text or b"Infinity" in text:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    fault = f"is not JSON ({error.msg}); it starts {text[:40]!r}" if text else "is empty"
    raise InputError(f"the body {fault}.")
