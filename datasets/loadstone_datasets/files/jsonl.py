"""Reads a JSON Lines file of arrays as the `jsonl` data set."""

import base64
import json
import re
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from loadstone import Description, InputError, read_lines
from loadstone_datasets.files.base import Columns, FileDataset, FileOptions, Inputs, may_take_text

_FORM = 'Each line is one JSON object, such as {"x": [1, 2.5]}.'
# JSON can escape half of a surrogate pair, which is not a character.
_NOT_UNICODE = re.compile(r"[\ud800-\udfff]")


class JsonLinesOptions(FileOptions):
    default_int_type: Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"] = "int64"
    """The type of whole numbers, where neither the signature nor `inputs` gives one."""
    default_float_type: Literal["float16", "float32", "float64"] = "float32"
    """The same for other numbers."""


class JsonLines(FileDataset):
    """JSON Lines: each line maps input names to one sample's arrays."""

    Options = JsonLinesOptions
    options: JsonLinesOptions

    def read(self, needed: Collection[str], *, taken: Inputs) -> Columns:
        path = self.options.path
        columns: dict[str, list[NDArray[Any]]] = {}
        is_text: dict[str, set[bool]] = {}
        self._lines: list[int] = []
        for number, text in read_lines(path):
            # Left over from a JSON array, or from a spreadsheet's empty row.
            if not text.strip(",;"):
                continue
            place = f"{path}:{number}"
            record = _parse(place, text)
            if not self._lines:
                skipped = self._left_out(record, needed, any_input=may_take_text(taken, record))
                columns = {key: [] for key in record if key not in skipped}
            if record.keys() - skipped != columns.keys():
                raise InputError(
                    f"{place}: the keys are {list(record)}, but the first line has {list(columns)}. Make them alike."
                )
            for key, column in columns.items():
                column.append(_array(place, key, record[key]))
                kinds = is_text.setdefault(key, set())
                if column[-1].size:
                    kinds.add(column[-1].dtype.hasobject)
                if len(kinds) > 1:
                    raise InputError(
                        f"{place}: '{key}' is text on one line and numbers on another. Leave numbers unquoted."
                    )
            self._lines.append(number)
        if not columns:
            raise InputError(f"{path} holds no arrays. {_FORM}")
        for key, column in columns.items():
            if True in is_text[key]:
                # An empty list of strings looks like one of numbers.
                column[:] = [array.astype(object, copy=False) for array in column]
        return columns

    def place(self, row: int) -> str:
        return f"{self.options.path}:{self._lines[row]}"

    def default_type(self, name: str, model: Description) -> str | None:
        # Where the model declares types, the binding casts to them from the full precision.
        if model.signature.inputs and all(model.signature.inputs.values()):
            return None
        kinds = {array.dtype.kind for array in self._columns[name] if array.size} or {"f"}
        if kinds <= {"b", "O"}:
            return None
        return self.options.default_float_type if "f" in kinds else self.options.default_int_type

    def _left_out(self, record: dict[str, JsonValue], needed: Collection[str], *, any_input: bool) -> set[str]:
        """Returns the keys that are not inputs, such as an id or a comment that the model's signature does not name."""
        spare = {key: value for key, value in record.items() if key not in needed}
        objects = [key for key, value in spare.items() if isinstance(value, dict) and not _is_base64(value)]
        texts = [key for key, value in spare.items() if _is_text(value) and not any_input]
        if len(objects) + len(texts) == len(record):
            texts = []
        if texts:
            self.warn(
                f"The keys {texts} hold text that the model's signature does not name, and were left out. To use "
                f"one, set dataset.inputs: {{{texts[0]}: {{dtype: bytes}}}}, and give its input in bind.inputs."
            )
        if objects:
            self.warn(
                f"The keys {objects} hold objects, which are not arrays, and were left out. "
                "To send each line as it is, set dataset.kind: requests."
            )
        return {*objects, *texts}


def _parse(place: str, text: str) -> dict[str, JsonValue]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = (
            f"{error.msg} at column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else "it is too deep or long"
        )
        raise InputError(f"{place}: not valid JSON ({reason}). {_FORM}") from error
    if not isinstance(record, dict):
        raise InputError(f"{place}: not an object. {_FORM}")
    return record


def _is_text(value: JsonValue) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(entry, str) and not _is_number(entry) for entry in value)
    )


def _is_number(text: str) -> bool:
    return text.strip().lstrip("-").replace(".", "", 1).isdecimal()


def _array(place: str, key: str, values: JsonValue) -> NDArray[Any]:
    try:
        array = np.array(values)
    except ValueError:
        raise InputError(f"{place}: '{key}' is ragged. Pad its rows to one length.") from None
    if array.dtype.kind in "UO" and array.size and (texts := _strings(np.array(values, object))) is not None:
        return texts
    if array.dtype.kind == "U" and _NOT_UNICODE.search("".join(array.flat)):
        raise InputError(f"{place}: '{key}' is not valid Unicode text. Save the file as UTF-8.")
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{place}: '{key}' is {json.dumps(values)[:40]}. Give numbers, booleans or strings, all of one kind."
        )
    return array


def _is_base64(value: JsonValue) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def _strings(leaves: NDArray[Any]) -> NDArray[Any] | None:
    """Encodes text as UTF-8 and decodes `{"b64": ...}`. Returns None if there is anything else."""
    try:
        texts = [
            base64.b64decode(leaf["b64"], validate=True) if _is_base64(leaf) else leaf.encode() for leaf in leaves.flat
        ]
    except (AttributeError, TypeError, ValueError):
        return None
    return np.array(texts, object).reshape(leaves.shape)
