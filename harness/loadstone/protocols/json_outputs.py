"""Reads the arrays that a data set scores out of a reply whose JSON may have any form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadstone.protocols.instances import is_named, to_strings
from loadstone.protocols.json_paths import RANKED, JsonPath, holds_scores_by_name
from loadstone.protocols.json_values import to_array
from loadstone.protocols.plain_http import BODY, parse_body
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Arrays


def read_outputs(body: bytes, names: Sequence[str], items: int) -> Arrays:
    """Finds the outputs in a reply's JSON, each by its name or path. A lone value is passed on whatever its name."""
    value, paths = parse_body(body), [JsonPath(name) for name in names]
    while True:
        found = {path.text: path.pick(value) for path in paths}
        if None not in found.values():
            return {name: _to_items(name, values, items) for name, values in found.items()}
        if not is_named(columns := _as_columns(value)):
            break
        if len(columns) != 1:
            missing = next(name for name in names if found[name] is None)
            ranking = f" For scores by class, write {RANKED}." if holds_scores_by_name(value) else ""
            raise InputError(
                f"the reply has the keys {list(columns)!s:.150}, without '{missing}'. "
                f"Say which to score with nodes.expect.key, or with bind.outputs.{ranking}"
            )
        (value,) = columns.values()
    if len(paths) == 1 and paths[0].has_index:
        raise InputError(f"the reply has nothing at '{names[0]}'; it starts {body[:80]!r}. Correct that path.")
    name = names[0] if len(names) == 1 else BODY
    return {name: _to_items(name, value, items)}


def _as_columns(value: Any) -> Any:
    """Turns a list of objects into an object of lists."""
    if isinstance(value, list) and value and all(map(is_named, value)):
        return {key: [row.get(key) for row in value] for key in value[0]}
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
    if items == 1:
        # A lone item was sent without its axis.
        return array[None]
    if array.shape[:1] != (items,):
        raise InputError(f"'{name}' has the shape {list(array.shape)}, but needs an entry for each of {items} items.")
    return array
