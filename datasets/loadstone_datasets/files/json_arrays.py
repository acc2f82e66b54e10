"""Turns JSON values into arrays."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from loadstone import InputError

# JSON can escape half of a surrogate pair, which is not a character.
_NOT_UNICODE = re.compile(r"[\ud800-\udfff]")


def to_array(key: str, values: JsonValue, *, may_be_ragged: bool = False) -> NDArray[Any]:
    """Rows of different lengths, where they are allowed, are put end to end, as a model's ragged outputs are."""
    try:
        array = np.array(values)
    except ValueError:
        if may_be_ragged:
            return to_array(key, list(_leaves(values)))
        raise InputError(f"'{key}' is ragged. Pad its rows to one length.") from None
    if array.dtype.kind in "SUO" and array.size and (texts := _strings(np.array(values, object))) is not None:
        return texts
    if array.dtype.kind == "U" and _NOT_UNICODE.search("".join(array.flat)):
        raise InputError(f"'{key}' is not valid Unicode text. Save the file as UTF-8.")
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"'{key}' is {json.dumps(values, default=str)[:40]}. Give numbers, booleans or strings, all of one kind."
        )
    return array


def is_base64(value: JsonValue) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def _leaves(values: JsonValue) -> Iterator[JsonValue]:
    pending = [values]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += reversed(value)
        else:
            yield value


def _strings(leaves: NDArray[Any]) -> NDArray[Any] | None:
    """Encodes text as UTF-8 and decodes `{"b64": ...}`. Returns None if there is anything else."""
    try:
        texts = [_as_bytes(leaf) for leaf in leaves.ravel()]
    except (AttributeError, TypeError, ValueError):
        return None
    return np.array(texts, object).reshape(leaves.shape)


def _as_bytes(leaf: Any) -> bytes:
    if isinstance(leaf, bytes):
        return leaf
    return base64.b64decode(leaf["b64"], validate=True) if is_base64(leaf) else bytes(leaf.encode())
