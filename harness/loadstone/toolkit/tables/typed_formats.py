"""Reads the tables whose cells have types of their own: Parquet and JSON Lines."""

import json
import math
import re
from pathlib import Path

import pyarrow
from pyarrow import json as arrow_json
from pyarrow import parquet

from loadstone.sdk.errors import InputError
from loadstone.sdk.text_files import read_lines
from loadstone.toolkit.tables.delimited import BLOCK_BYTES

_FORM = 'Each line is one JSON object, such as {"x": 1.5}.'
# pyarrow would overflow its stack on nesting that no table has.
_TOO_DEEP = b"[" * 64
_STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN')


def read_parquet(path: Path) -> pyarrow.Table:
    try:
        with parquet.ParquetFile(path) as file:
            table = file.read()
        table.validate(full=True)
    except MemoryError:
        # It is an ArrowException too, but no fault of the file's.
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Copy or write it again.") from error
    return table


def read_json_lines(path: Path, content: bytes) -> pyarrow.Table:
    if b"NaN" in content:
        # Python writes this for a missing number, but it is not JSON.
        content = _STRING_OR_NAN.sub(lambda match: match[1] or b"null", content)
    try:
        if _TOO_DEEP in content:
            _check_lines(path)
        table = _parse(content, None)
        schema = pyarrow.schema(_without_times(pyarrow.struct(table.schema)))
        # pyarrow takes text that looks like a date for one, and would not give the same text back.
        return table if schema == table.schema else _parse(content, schema)
    except MemoryError:
        raise
    except pyarrow.ArrowException as error:
        _check_lines(path)
        reason = str(error).removeprefix("JSON parse error: ").partition(" in row ")[0]
        raise InputError(f"{path} is not a table ({reason}). Give each key one kind of value.") from error


def _parse(content: bytes, schema: pyarrow.Schema | None) -> pyarrow.Table:
    return arrow_json.read_json(
        pyarrow.BufferReader(content),
        arrow_json.ReadOptions(block_size=BLOCK_BYTES),
        arrow_json.ParseOptions(explicit_schema=schema),
    )


def _without_times(kind: pyarrow.DataType) -> pyarrow.DataType:
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pyarrow.types.is_list(kind):
        return pyarrow.list_(_without_times(kind.value_type))
    return pyarrow.string() if pyarrow.types.is_timestamp(kind) else kind


def _check_lines(path: Path) -> None:
    """Raises InputError at the first faulty line, which pyarrow's own errors do not number."""
    is_text: dict[str, bool] = {}
    for number, text in read_lines(path):
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else "it is too deep or long"
            raise InputError(f"{path}:{number}: not valid JSON ({reason}). {_FORM}") from error
        if not isinstance(record, dict):
            raise InputError(f"{path}:{number}: not an object. {_FORM}")
        for key, value in record.items():
            if value in (math.inf, -math.inf):
                raise InputError(
                    f"{path}:{number}: '{key}' is infinite, which JSON cannot say. Write a number or null."
                )
            if value is not None and is_text.setdefault(key, isinstance(value, str)) != isinstance(value, str):
                raise InputError(
                    f"{path}:{number}: '{key}' is {json.dumps(value)[:40]}, but is text on only some lines. "
                    "Give it one kind of value, and leave numbers unquoted."
                )
