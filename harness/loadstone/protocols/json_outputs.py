"""Reads the arrays that a data set scores out of a reply whose JSON may have any form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadstone.protocols.instances import is_named, to_strings
from loadstone.protocols.json_values import to_array
from loadstone.protocols.plain_http import BODY, parse_body
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Arrays


def read_outputs(body: bytes, names: Sequence[str], items: int) -> Arrays:
    """Finds the named outputs in a reply's JSON. A lone value is passed on whatever it is called."""
    value = parse_body(body)
    while is_named(value := _as_columns(value)):
        found = {name: _look_up(value, name) for name in names}
        if None not in found.values():
            return {name: _to_items(name, values, items) for name, values in found.items()}
        if len(value) != 1:
            missing = next(name for name in names if found[name] is None)
            raise InputError(
                f"the reply has the keys {list(value)}, without '{missing}'. "
                f"Say which to score with nodes.expect.key, or with bind.outputs."
            )
        (value,) = value.values()
    name = names[0] if len(names) == 1 else BODY
    return {name: _to_items(name, value, items)}


def _as_columns(value: Any) -> Any:
    """Turns a list of objects into an object of lists."""
    if isinstance(value, list) and value and all(map(is_named, value)):
        return {key: [row.get(key) for row in value] for key in value[0]}
    return value


def _look_up(value: Any, name: str) -> Any:
    for part in [name] if name in value else name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _to_items(name: str, values: Any, items: int) -> NDArray[Any]:
    try:
        array = to_array(name, values)
    except InputError:
        if not all(isinstance(leaf, str | dict) and not is_named(leaf) for leaf in np.array(values, object).flat):
            raise InputError(
                f"'{name}' is {orjson.dumps(values)[:80]!r}, which is not an array of numbers or of strings. "
                "Say what to score with nodes.expect.key."
            ) from None
        array = to_strings(name, values)
    if not array.size:
        raise InputError(f"'{name}' is empty.")
    if items == 1:
        # A lone item was sent without its axis.
        return array[None]
    if array.shape[:1] != (items,):
        raise InputError(f"'{name}' has the shape {list(array.shape)}, but needs an entry for each of {items} items.")
    return array
