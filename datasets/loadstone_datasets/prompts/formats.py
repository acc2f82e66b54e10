"""Reads a text file, JSON, JSON Lines or a table as rows."""

import io
import logging
import math
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from loadstone import InputError, TableFile, read_lines
from loadstone_datasets.prompts.rows import (
    CEILING_KEYS,
    CONVERSATION_KEYS,
    EXACT_KEYS,
    INPUT_LENGTH_KEYS,
    PROMPT_KEYS,
    Row,
    folded,
)

# Parquet, and the workbooks for which TableFile has a refusal.
_TABLE_SIGNATURES = (b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A prompt may start with a bracket too, as in `[INST]`.
_JSON_START = re.compile(r"""[\[\s]*(\{\s*["']|\[\s*")""")
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv"}
_COLUMNS = (*PROMPT_KEYS, *CONVERSATION_KEYS, *INPUT_LENGTH_KEYS)
_ROWS_AT_ONCE = 4096
_log = logging.getLogger("loadstone")


def read_rows(
    path: Path, columns: Collection[str], header_line: int | None, warn: Callable[[str], None]
) -> Iterator[Row]:
    """`columns` holds the names that the user gave, which a plain text file cannot have."""
    if not _has_table_signature(path):
        head = [line[:4096] for _, line in islice(read_lines(path), 3)]
        if not head:
            raise InputError(f"{path} holds only blank lines. Write a prompt on each line.")
        suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
        if _JSON_START.match("".join(head)) or suffixes & _JSON_SUFFIXES:
            return _json_rows(path)
        if not (columns or header_line is not None or suffixes & _TABLE_SUFFIXES or _is_header(head[0])):
            _log.info("Each line of %s is read as one prompt.", path.name)
            return _text_rows(path)
    table = TableFile(path, wanted=[*columns, *_COLUMNS], header_line=header_line)
    for note in table.notes:
        warn(note)
    if len(table.names) == 1 and not (columns or header_line is not None or table.notes or table.find(*_COLUMNS)):
        warn(
            f"In {path.name}, {table.names[0][:60]!r} was taken for the column's name. If it is a prompt, set "
            "dataset.header_line to 0."
        )
    return _table_rows(table)


def _has_table_signature(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) in _TABLE_SIGNATURES
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def _is_header(line: str) -> bool:
    """Says whether a line names columns. In a sentence, a space follows the comma."""
    cells = [cell.strip('"') for cell in re.split("[,;\t|]", line)]
    are_names = all(re.fullmatch(r"(\w[\w .-]{0,40})?", cell) for cell in cells)
    return are_names and any(re.fullmatch(name, cell, re.IGNORECASE) for name in _COLUMNS for cell in cells)


def _text_rows(path: Path) -> Iterator[Row]:
    for number, line in read_lines(path):
        if "\0" in line:
            raise InputError(f"{path}:{number}: this is not text. Name a text, JSON, CSV or Parquet file.")
        yield Row(f"{path}:{number}", {"prompt": line})


def _json_rows(path: Path) -> Iterator[Row]:
    head = [line for _, line in islice(read_lines(path), 2)]
    # Only in JSON Lines does the first line close what it opens, with more to come.
    if len(head) == 2 and head[0].endswith(("}", "]", '"')) and not head[1].startswith((",", "]", "}")):
        for number, line in read_lines(path):
            yield _json_row(f"{path}:{number}", _parse(path, line, number))
        return
    document = _parse(path, _whole(path), 1)
    for number, entry in enumerate(document if isinstance(document, list) else [document], 1):
        yield _json_row(f"{path}, entry {number}", entry)


def _whole(path: Path) -> bytes:
    """Returns the file as UTF-8, with each line at its own number."""
    content, previous = io.BytesIO(), 1
    for number, line in read_lines(path):
        content.write(b"\n" * (number - previous) + line.encode())
        previous = number
    return content.getvalue()


def _parse(path: Path, content: str | bytes, first_line: int) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError as error:
        raise InputError(
            f"{path}:{first_line + error.lineno - 1}: this is not JSON ({error.msg}). "
            "Write one list, or one whole object on each line."
        ) from error


def _json_row(place: str, entry: Any) -> Row:
    if isinstance(entry, dict):
        return Row(place, entry)
    return Row(place, {"messages" if isinstance(entry, list) else "prompt": entry})


def _table_rows(table: TableFile) -> Iterator[Row]:
    lengths = {folded(name) for name in (*EXACT_KEYS, *CEILING_KEYS, *INPUT_LENGTH_KEYS)}
    # The table knows how its numbers are spelt.
    numbers = {name: table.numbers(name) for name in table.names if folded(name) in lengths}
    cells = {name: table.cells(name) for name in table.names if name not in numbers}
    nested = [name for name, column in cells.items() if column.type.num_fields]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        columns = {name: column[part].to_pylist() for name, column in cells.items()}
        for name in nested:
            columns[name] = _without_nulls(columns[name])
        for name, column in numbers.items():
            columns[name] = [None if math.isnan(number) else number for number in column[part].tolist()]
        for row, values in enumerate(zip(*columns.values(), strict=True), start):
            yield Row(table.place(row), dict(zip(columns, values, strict=True)))


def _without_nulls(value: Any) -> Any:
    """Removes the keys that Parquet gives to every object because another one has them."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
