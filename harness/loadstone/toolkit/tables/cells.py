"""Turns a column of text into numbers or tidy text, with pyarrow's kernels."""

import re
from contextlib import suppress
from typing import Literal, TypeAlias

import pyarrow
from pyarrow import compute

from loadstone.toolkit.tables.spelling import (
    BOOLEANS,
    GROUPING,
    MISSING,
    OTHER_MARK,
    is_number,
    number_pattern,
    shown_mark,
)

Cells: TypeAlias = pyarrow.ChunkedArray
_MISSING = pyarrow.array(MISSING)
_SAMPLE = 100
# No int64 holds more.
_MOST_DIGITS = 18


class CellError(Exception):
    """One cell is at fault. Only the table knows its place."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = row, fault


def tidy(cells: Cells) -> Cells:
    """Removes the spaces around each cell."""
    if compute.any(compute.starts_with(cells, ' "')).as_py():
        # To pyarrow a quote opens a cell only if no space comes before it.
        cells = compute.replace_substring_regex(cells, '^ "([^"]*)" *$', r"\1")
    return compute.utf8_trim_whitespace(cells)


def text_kind(cells: Cells) -> Literal["numbers", "digits", "text", "lists"]:
    """Goes by what most of the first cells hold, so that one mistyped number is refused and makes no column text."""
    sample = _present(cells[:_SAMPLE]) or _present(cells)
    if sample and all(cell.startswith("[") and cell.endswith("]") and _starts_json(cell[1:]) for cell in sample):
        return "lists"
    if all(cell.lower() in BOOLEANS for cell in sample):
        return "numbers"
    if 2 * sum(map(is_number, sample)) <= len(sample):
        return "text"
    if not all(map(str.isdecimal, sample)):
        return "digits" if any(re.fullmatch(r"0\d+", cell) for cell in sample) else "numbers"
    cells = tidy(cells)
    lengths = compute.binary_length(cells)
    padded = compute.and_(compute.starts_with(cells, "0"), compute.greater(lengths, 1))
    unlike_numbers = cells.filter(compute.or_(padded, compute.greater(lengths, _MOST_DIGITS)))
    return "digits" if compute.any(compute.ascii_is_decimal(unlike_numbers)).as_py() else "numbers"


def to_numbers(cells: Cells, given_mark: str | None, table_mark: str | None, *, doubt_points: bool = False) -> Cells:
    """Returns booleans, int64 or float64, with null for an empty cell.

    The decimal mark is the given one, else the one that the cells prove, else the one that the rest of the table
    proves. Failing those, 1,234 is refused, and so is 1.234 under `doubt_points`.
    """
    sample = _present(cells[:_SAMPLE])
    mark = given_mark or shown_mark(sample) or table_mark
    if not mark and not holds(cells, ",") and not (doubt_points and holds(cells, ".")):
        mark = "."
    # Most columns need none of the slower tidying.
    with suppress(pyarrow.ArrowInvalid):
        if mark == ".":
            return _cast(cells)
        if mark == ",":
            return _cast(pyarrow.chunked_array(map(_with_marks_swapped, cells.chunks), cells.type))
    cells = tidy(cells)
    lower = compute.ascii_lower(cells)
    cells = compute.if_else(compute.is_in(lower, _MISSING), None, cells)
    if sample and sample[0].lower() in BOOLEANS:
        _refuse_first(compute.invert(compute.is_in(lower, pyarrow.array([*BOOLEANS, *MISSING]))), "true or false")
        return compute.cast(cells, pyarrow.bool_())
    mark = mark or _proven_mark(cells)
    misfits = compute.invert(compute.match_substring_regex(cells, number_pattern(mark)))
    _refuse_first(misfits, "a number" if mark == "." else "a number with a decimal comma, as others are")
    plain = compute.replace_substring_regex(cells, f"^[+]|[{OTHER_MARK[mark]}{GROUPING}]", "")
    return _cast(compute.replace_substring(compute.replace_substring(plain, mark, "."), "\u2212", "-"))


def leaves_mark_open(cells: Cells) -> bool:
    """Says whether the cells have a point or a comma, and the first of them do not prove which is the decimal mark."""
    return not shown_mark(_present(cells[:_SAMPLE])) and (holds(cells, ",") or holds(cells, "."))


def _with_marks_swapped(chunk: pyarrow.Array) -> pyarrow.Array:
    """Translates all the cells' bytes at once, which is several times quicker than pyarrow's replace."""
    validity, offsets, characters = chunk.buffers()
    swapped = pyarrow.py_buffer(characters.to_pybytes().translate(bytes.maketrans(b".,", b",.")))
    return pyarrow.Array.from_buffers(chunk.type, len(chunk), [validity, offsets, swapped], offset=chunk.offset)


def _proven_mark(cells: Cells) -> str:
    point, comma = (compute.match_substring_regex(cells, number_pattern(mark)) for mark in ".,")
    if (proof := compute.index(compute.xor(point, comma), True).as_py()) >= 0:
        return "." if point[proof].as_py() else ","
    unclear = compute.and_(point, compute.match_substring_regex(cells, "[.,]"))
    if (row := compute.index(unclear, True).as_py()) >= 0:
        raise CellError(
            row,
            "whose mark may stand before decimals or between thousands. Save the numbers with no marks between "
            "thousands or, in a `table` data set, set dataset.decimal_mark to '.' or ','.",
        )
    return "."


def _refuse_first(misfits: Cells, wanted: str) -> None:
    if (row := compute.index(misfits, True).as_py()) >= 0:
        raise CellError(row, f"which is not {wanted}. Correct the cell, or remove its row.")


def _cast(cells: Cells) -> Cells:
    # A cast that fails is slow, so the first cells go ahead. Whole numbers may be too long for a float.
    with suppress(pyarrow.ArrowInvalid):
        compute.cast(cells[:_SAMPLE], pyarrow.int64())
        return compute.cast(cells, pyarrow.int64())
    compute.cast(cells[:_SAMPLE], pyarrow.float64())
    return compute.cast(cells, pyarrow.float64())


def holds(cells: Cells, text: str) -> bool:
    return bool(compute.any(compute.match_substring(cells, text)).as_py())


def _present(cells: Cells) -> list[str]:
    """Returns the first cells that have a value."""
    cells = tidy(cells.drop_null())
    missing = compute.is_in(compute.ascii_lower(cells), _MISSING)
    present: list[str] = cells.filter(compute.invert(missing))[:_SAMPLE].to_pylist()
    return present


def _starts_json(text: str) -> bool:
    return text.lstrip()[:1] in '-0123456789[]"'
