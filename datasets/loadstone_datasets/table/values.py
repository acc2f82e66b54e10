"""Turns a table's columns into an array for each row, in an input's type."""

import json
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import InputError, TableFile, cast
from loadstone_datasets.files.json_arrays import to_array
from loadstone_datasets.files.labels import Classes, classes_of
from loadstone_datasets.files.scored import listed

# Gives a row's array, with no item axis.
RowReader: TypeAlias = Callable[[int], NDArray[Any]]

_ROWS_FOR_DIGITS = 1000
_OR_AS_TEXT = "If the column is text, give its input `dtype: bytes` in dataset.inputs."


def read_input(
    table: TableFile, columns: list[str], dtype: str | None, warn: Callable[[str], None], *, stacked: bool
) -> RowReader:
    """Without a `dtype`, numbers are float32, int64 or bool, as in the `jsonl` data set."""
    if dtype == "bytes" or (dtype is None and not stacked and table.kind(columns[0]) in ("text", "digits")):
        # Text in brackets is still text.
        cells = [table.cells(column) for column in columns]
        if not any(map(_is_nested, cells)):
            if sparse := [column for column, own in zip(columns, cells, strict=True) if own.null_count]:
                warn(f"Some cells of {listed(sparse)} have no value, and are fed as empty text.")
            return _text_reader(cells, stacked=stacked)
    elif not any(_holds_arrays(table, column) for column in columns):
        numbers = _read_numbers(table, columns, dtype, warn)
        return (numbers.T if stacked else numbers[0]).__getitem__
    parts = [_array_reader(table, column, dtype, warn) for column in columns]
    if len(parts) == 1:
        return parts[0]
    return lambda row: np.concatenate([part(row) for part in parts], axis=None)


def read_expected(table: TableFile, column: str, rows: NDArray[np.int64]) -> Sequence[NDArray[Any]] | NDArray[Any]:
    kind = table.kind(column)
    if kind == "numbers":
        numbers = table.numbers(column)[rows]
        _refuse_first(table, column, rows, np.isnan(numbers), "has no value. Fill it in, or remove the row.")
        return numbers
    if kind in ("text", "digits"):
        return list(map(_text_reader([table.cells(column)], stacked=False), rows.tolist()))
    cells = table.cells(column)
    return [_cell_array(table, column, cells, row, may_be_ragged=True) for row in rows.tolist()]


def read_classes(table: TableFile, column: str, rows: NDArray[np.int64], names: Sequence[str]) -> Classes:
    """Labels are names if they are text, or if they are among the given `names`."""
    kind, empty = table.kind(column), "has no value. Fill it in, or remove the row."
    if kind in ("lists", "objects"):
        raise InputError(
            f"{table.place(0)}: '{column}' holds {kind}. Give each row one class, or score against dataset.expected."
        )
    if kind == "text" or (names and set(map(str, table.cells(column).unique().to_pylist())) <= set(names)):
        encoded = _as_text(table.cells(column)).fill_null(b"").combine_chunks().dictionary_encode()
        codes = encoded.indices.to_numpy()[rows]
        used = np.flatnonzero(np.bincount(codes))
        # Spellings that differ only in their encoding become one class.
        classes = classes_of([np.array(encoded.dictionary.take(used).to_pylist(), object)])
        ids = np.zeros(len(encoded.dictionary), np.int64)
        ids[used] = classes.ids[0]
        if "" in classes.names:
            _refuse_first(table, column, rows, ids[codes] == classes.names.index(""), empty)
        return Classes(ids[codes, None], classes.names)
    try:
        numbers = table.numbers(column)[rows]
    except InputError as error:
        raise InputError(f"{error} If the labels are names, list them all in dataset.classes.") from error
    if numbers.dtype.kind == "f":
        _refuse_first(table, column, rows, np.isnan(numbers), empty)
        fault = "is not a whole number, and so no class. To score a regression, name the column in dataset.expected."
        _refuse_first(table, column, rows, np.isinf(numbers) | (numbers != np.rint(numbers)), fault)
    return Classes(numbers.astype(np.int64)[:, None])


def shaped(array: NDArray[Any], shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Gives a flat array the axes of the shape, in row-major order, if it fills them. Other arrays stay as they are."""
    if shape is None or array.ndim > 1 or array.ndim == len(shape):
        return array
    # Only the last open axis can be worked out.
    last_open = max((axis for axis, length in enumerate(shape) if length == -1), default=None)
    lengths = [abs(length) for length in shape]
    if last_open is not None:
        lengths[last_open] = array.size // math.prod(lengths)
    return array.reshape(lengths) if math.prod(lengths) == array.size else array


def _read_numbers(table: TableFile, columns: list[str], dtype: str | None, warn: Callable[[str], None]) -> NDArray[Any]:
    """Returns a row for each column."""
    with ThreadPoolExecutor() as pool:
        try:
            read = list(pool.map(table.numbers, columns))
        except InputError as error:
            raise InputError(f"{error} {_OR_AS_TEXT}" if dtype is None else str(error)) from error
        kinds = {numbers.dtype.kind for numbers in read}
        if dtype is None and "f" in kinds:
            _check_digits(table, columns, read, warn)
        dtype = dtype or ("float32" if "f" in kinds else "bool" if kinds == {"b"} else "int64")
        typed = np.empty((len(columns), len(table)), dtype)
        gaps = list(pool.map(partial(_convert, table), columns, read, typed))
    if sparse := [column for column, count in zip(columns, gaps, strict=True) if count]:
        first = int(np.isnan(read[columns.index(sparse[0])]).argmax())
        warn(
            f"{sum(gaps):,} cell(s) of {listed(sparse)} have no value, and are fed as NaN. "
            f"One is at {table.place(first)}."
        )
    return typed


def _check_digits(table: TableFile, columns: list[str], read: list[NDArray[Any]], warn: Callable[[str], None]) -> None:
    """Says what the first rows lose as float32, where that type is only a guess."""
    remedy = "To keep the digits, give its input `dtype: float64` in dataset.inputs."
    rounded = []
    for column, numbers in zip(columns, read, strict=True):
        first = numbers[:_ROWS_FOR_DIGITS].astype(np.float64)
        with np.errstate(over="ignore"):
            as_sent = first.astype(np.float32).astype(str).astype(np.float64)
        changed = (as_sent != first) & np.isfinite(as_sent)
        if changed.any() and np.array_equal(first, np.rint(first), equal_nan=True):
            row = int(changed.argmax())
            raise InputError(
                f"{table.place(row)}: '{column}' is {first[row]:.0f}, which would be sent as the float32 "
                f"{as_sent[row]:.0f}, since its input has decimals or empty cells too. {remedy}"
            )
        if changed.any():
            rounded.append(column)
    if rounded:
        warn(f"Nothing gives a type for {listed(rounded)}, so the values are rounded to float32. {remedy}")


def _convert(table: TableFile, column: str, numbers: NDArray[Any], typed: NDArray[Any]) -> int:
    """Copies the numbers into `typed`, unless that changes more than their rounding. Returns how many are NaN."""
    with np.errstate(all="ignore"):
        typed[:] = numbers
    if typed.dtype.kind == "f" and np.isfinite(typed).all():
        return 0
    changed = np.isinf(typed) != np.isinf(numbers) if typed.dtype.kind == "f" else typed != numbers
    if changed.any():
        row = int(changed.argmax())
        what = "has no value" if np.isnan(numbers[row]) else f"is {numbers[row]}"
        raise InputError(
            f"{table.place(row)}: '{column}' {what}, which its input of {typed.dtype} cannot take. "
            "Correct the cell, or remove its row."
        )
    return int(np.isnan(typed).sum())


def _text_reader(columns: list[Any], *, stacked: bool) -> RowReader:
    cells = [_as_text(column) for column in columns]

    def read(row: int) -> NDArray[Any]:
        texts = np.array([column[row].as_py() or b"" for column in cells], object)
        return texts if stacked else texts.reshape(())

    return read


def _as_text(cells: Any) -> Any:
    is_text = any(word in str(cells.type) for word in ("string", "binary"))
    return (cells if is_text else cells.cast("string")).cast("large_binary")


def _array_reader(table: TableFile, column: str, dtype: str | None, warn: Callable[[str], None]) -> RowReader:
    cells = table.cells(column)
    if not (_is_nested(cells) if dtype == "bytes" else _holds_arrays(table, column)):
        return read_input(table, [column], dtype, warn, stacked=False)
    if dtype is None:
        # One type for every row, though some may hold only whole numbers.
        kinds = {_cell_array(table, column, cells, row).dtype.kind for row in range(min(len(table), 1000))}
        dtype = "float32" if "f" in kinds and "O" not in kinds else None

    def read(row: int) -> NDArray[Any]:
        array = _cell_array(table, column, cells, row)
        try:
            return cast(
                column, array if array.size or dtype != "bytes" else array.astype(object), dtype or array.dtype.name
            )
        except InputError as error:
            raise InputError(f"{table.place(row)}: {error} Correct the cell, or remove its row.") from error

    return read


def _cell_array(table: TableFile, column: str, cells: Any, row: int, *, may_be_ragged: bool = False) -> NDArray[Any]:
    cell = cells[row]
    values = getattr(cell, "values", None)
    # A flat list of numbers, such as an embedding, is too long to go through Python's own.
    if hasattr(values, "to_numpy") and (flat := cell.values.to_numpy(zero_copy_only=False)).dtype.kind in "iuf":
        return np.array(flat)
    try:
        value = cell.as_py()
        return to_array(column, json.loads(value) if isinstance(value, str) else value, may_be_ragged=may_be_ragged)
    except InputError as error:
        raise InputError(f"{table.place(row)}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{table.place(row)}: '{column}' is {cell.as_py()!r:.40}. Write a list as JSON, such as [1, 2.5]."
        ) from error


def _holds_arrays(table: TableFile, column: str) -> bool:
    return table.kind(column) in ("lists", "objects")


def _is_nested(cells: Any) -> bool:
    return bool(cells.type.num_fields)


def _refuse_first(
    table: TableFile, column: str, rows: NDArray[np.int64], faulty: NDArray[np.bool_], fault: str
) -> None:
    if faulty.any():
        raise InputError(f"{table.place(int(rows[faulty.argmax()]))}: '{column}' {fault}")
