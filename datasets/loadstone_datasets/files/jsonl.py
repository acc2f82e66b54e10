"""Reads a JSON Lines file of arrays, or perf_analyzer's input data, as the `jsonl` data set."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import JsonValue

from loadstone import Description, InputError, read_lines
from loadstone_datasets.files import perf_analyzer
from loadstone_datasets.files.base import Columns, FileDataset, FileOptions, Inputs, may_take_text
from loadstone_datasets.files.json_arrays import is_base64, to_array

_FORM = 'Each line is one JSON object, such as {"x": [1, 2.5]}.'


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
        self._lines: list[int] = []
        if document := _input_data(self.options.path):
            return self._read_steps(document)
        return self._read_lines(needed, taken)

    def _read_steps(self, document: perf_analyzer.Step) -> Columns:
        path, signature = self.options.path, self._model.signature
        steps, answers = (
            perf_analyzer.read_steps(path, document, key, self.warn) for key in ("data", "validation_data")
        )
        if answers and len(answers) != len(steps):
            raise InputError(
                f"{path} has {len(steps):,} steps of data and {len(answers):,} of validation_data. Give each its own."
            )
        self._has_item_axis = False
        columns = {
            name: perf_analyzer.read_column(path, steps, name, self.options.tensor(name, signature), shaped=True)
            for name in steps[0]
        }
        if answers and not (self.options.labels or self.options.expected):
            self._expected_keys = {name: f"expected {name}" for name in answers[0]}
            for name, key in self._expected_keys.items():
                columns[key] = perf_analyzer.read_column(path, answers, name, signature.outputs.get(name), shaped=False)
        return columns

    def _read_lines(self, needed: Collection[str], taken: Inputs) -> Columns:
        path = self.options.path
        columns: dict[str, list[NDArray[Any]]] = {}
        is_text: dict[str, set[bool]] = {}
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
                try:
                    column.append(to_array(key, record[key], may_be_ragged=key in self.options.expected.values()))
                except InputError as error:
                    raise InputError(f"{place}: {error}") from error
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
        if not self._lines:
            return perf_analyzer.place(self.options.path, row)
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
        objects = [key for key, value in spare.items() if isinstance(value, dict) and not is_base64(value)]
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


def _input_data(path: Path) -> perf_analyzer.Step | None:
    """Returns the file's content if it is perf_analyzer's input data: one JSON object, on any number of lines."""
    lines = read_lines(path)
    number, first = next(lines, (0, ""))
    if not re.fullmatch(r'\{\s*("(data|validation_data)".*)?', first):
        return None
    numbered = [(number, first), *lines]
    try:
        document = json.loads("\n".join(text for _, text in numbered))
    except json.JSONDecodeError as error:
        if first.endswith("}"):
            return None
        raise InputError(
            f"{path}:{numbered[error.lineno - 1][0]}: not valid JSON ({error.msg}). Correct it."
        ) from error
    except (ValueError, RecursionError):
        return None
    if perf_analyzer.is_input_data(document):
        return dict(document)
    if len(numbered) > 1:
        raise InputError(
            f"{path} is one JSON object, without perf_analyzer's list of steps under 'data'. {_FORM} "
            "To send the file as it is, set dataset.kind: requests."
        )
    return None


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
