"""Splits a whole CSV or TSV file into columns of text with pyarrow, and keeps each row's line."""

import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray
from pyarrow import compute, csv

from loadstone.sdk.errors import InputError
from loadstone.toolkit.tables.layout import Layout
from loadstone.toolkit.tables.spelling import is_total
from loadstone.toolkit.tables.totals import ends_in_sums

# No row may be longer than pyarrow's block.
BLOCK_BYTES = 8 << 20
_MOST_COLUMNS = 200_000


@dataclass(frozen=True)
class Body:
    """Holds the rows beneath a header."""

    # With empty rows too, so that lines can be counted.
    every_row: pyarrow.Table
    is_data: NDArray[np.bool_]
    first_line: int
    ends_in_total: bool

    def data(self) -> pyarrow.Table:
        return self.every_row if self.is_data.all() else self.every_row.filter(self.is_data)

    def lines(self) -> NDArray[np.int64]:
        starts: NDArray[np.int64] = _line_starts(self.every_row, self.first_line)[:-1][self.is_data]
        return starts


def read_body(path: Path, content: bytes, layout: Layout, *, ragged: bool) -> Body:
    """`content` is UTF-8 with plain line feeds, one of which ends it."""
    if layout.width > _MOST_COLUMNS:
        raise InputError(f"{path}: the table has over {_MOST_COLUMNS:,} columns. Check its separators.")
    start = sum(map(len, islice(io.BytesIO(content), layout.lines_above)))
    body, first_line = pyarrow.py_buffer(content)[start:], layout.lines_above + 1
    if not body.size:
        raise InputError(f"{path} has no rows beneath its header. Add some.")
    quoted = content.find(b'"', start) >= 0
    if quoted and (end := _end_of_sound_quoting(body, layout.separator)) < body.size:
        if layout.separator != "\t":
            line = content.count(b"\n", 0, start + end) + 1
            raise InputError(
                f"{path}:{line}: a quote that opens a cell does not close it. Put the whole cell in quotes, and "
                "write each quote within it twice."
            )
        # Many TSV files, such as GLUE's, quote nothing, so that a quote is a character like any other.
        quoted = False
    try:
        if quoted and layout.separator == "\t" and _quotes_would_join_rows(body, layout):
            quoted = False
        table = _split_any_widths(path, body, layout, quoted=quoted, ragged=ragged)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"{path} cannot be split into rows ({error}). Check that it is a table.") from error
    is_data = ~_rows_of(table, [""] * layout.width)
    if len(layout.names) > 1:
        # Files that were joined end to end each bring their header.
        is_data &= ~_rows_of(table, layout.names)
    last = len(is_data) - 1 - int(is_data[::-1].argmax())
    cells = [column[last].as_py().strip() for column in table.columns]
    # In a ragged table the sums may have been cut off.
    is_labelled = is_total([*cells, "0"] if ragged else cells)
    ends_in_total = is_labelled or ends_in_sums(table if is_data.all() else table.filter(is_data))
    if ends_in_total:
        is_data[last] = False
    return Body(table, is_data, first_line, ends_in_total)


def _end_of_sound_quoting(body: pyarrow.Buffer, separator: str) -> int:
    """Returns where the first cell with a stray quote starts. pyarrow would let it swallow the following rows."""
    ends = f"\\x{ord(separator):02x}\\n"
    cells = f'(?:(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*)?[{ends}])*'
    offsets = pyarrow.py_buffer(np.array([0, body.size], np.int64))
    text = pyarrow.Array.from_buffers(pyarrow.large_binary(), 1, [None, offsets, body])
    if compute.match_substring_regex(text, f"^{cells}$")[0].as_py():
        return int(body.size)
    return len(compute.extract_regex(text, f"^(?P<sound>{cells})")[0]["sound"].as_py())


def _quotes_would_join_rows(body: pyarrow.Buffer, layout: Layout) -> bool:
    """Says whether every line is a whole row, though two stray quotes happen to pair up across lines."""
    lines, odd_lines = _split(body, layout, quoted=False, threads=True)
    return layout.width > 1 and not odd_lines and len(_split(body, layout, quoted=True, threads=True)[0]) < len(lines)


def _split_any_widths(path: Path, body: pyarrow.Buffer, layout: Layout, *, quoted: bool, ragged: bool) -> pyarrow.Table:
    """Also takes rows that differ from the others only in the empty cells at their end or, if ragged, in any way."""
    table, odd_rows = _split(body, layout, quoted=quoted, threads=True)
    if not odd_rows:
        return table
    # pyarrow numbers its rows only when it reads on one thread.
    table, odd_rows = _split(body, layout, quoted=quoted, threads=False)
    needed = layout.header.extent if layout.header else _usual_extent(layout)
    mark = re.escape(layout.separator)
    cell = f'(?>"(?:[^"]|"")*" *|[^{mark}]*)' if quoted else f"[^{mark}]*"
    mended: list[str] = []
    for earlier, row in enumerate(odd_rows):
        text = row.text.rstrip(f"{layout.separator} \t")
        filled = row.actual_columns - row.text[len(text) :].count(layout.separator)
        if not text.strip(",;\t "):
            mended.append(layout.separator * (layout.width - 1))
        elif (ragged or row.actual_columns >= needed) and filled <= layout.width:
            mended.append(text + layout.separator * (layout.width - filled))
        elif ragged:
            mended.append(re.findall(f"^{cell}(?:{mark}{cell}){{{layout.width - 1}}}", text)[0])
        else:
            first_line = layout.lines_above + 1 + sum(line.count("\n") + 1 for line in mended)
            line = _line_starts(table[: row.number - 1 - earlier], first_line)[-1]
            raise InputError(
                f"{path}:{line}: the row {row.text[:60]!r} has {row.actual_columns} cell(s), but the table has "
                f"{layout.width} column(s). Complete or remove the row, and put quotes around any cell that "
                f"holds {layout.separator!r} or a line break."
            )
    others, _ = _split(pyarrow.py_buffer("\n".join([*mended, ""]).encode()), layout, quoted=quoted, threads=False)
    is_odd = np.zeros(len(table) + len(others), bool)
    is_odd[[row.number - 1 for row in odd_rows]] = True
    return pyarrow.concat_tables([table, others]).take(np.argsort(np.argsort(is_odd, kind="stable")))


def _usual_extent(layout: Layout) -> int:
    return max((row.extent for row in layout.sample if len(row.cells) == layout.width), default=1)


def _split(body: pyarrow.Buffer, layout: Layout, *, quoted: bool, threads: bool) -> tuple[pyarrow.Table, list[Any]]:
    """Returns the rows of the table's width, and the others."""
    odd_rows = []

    def set_aside(row: csv.InvalidRow) -> str:
        odd_rows.append(row)
        return "skip"

    names = [str(position) for position in range(layout.width)]
    table = csv.read_csv(
        pyarrow.BufferReader(body),
        csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=threads),
        csv.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if quoted else False,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string()), check_utf8=False),
    )
    return table, odd_rows


def _line_starts(table: pyarrow.Table, first_line: int) -> NDArray[np.int64]:
    """Returns the line on which each row starts, and the one after the last row."""
    heights = np.ones(len(table), np.int64)
    for column in table.columns:
        heights += compute.count_substring(column, "\n").to_numpy()
    return np.cumsum(np.concatenate([[first_line], heights]), dtype=np.int64)


def _rows_of(table: pyarrow.Table, cells: list[str]) -> NDArray[np.bool_]:
    """Marks the rows that hold just these cells."""
    same = np.ones(len(table), bool)
    # The shortest column is the quickest to rule rows out.
    for column, cell in sorted(zip(table.columns, cells, strict=True), key=lambda pair: pair[0].nbytes):
        if not same.any():
            break
        candidates = column if same.all() else column.filter(same)
        same[same] = compute.equal(compute.utf8_trim_whitespace(candidates), cell).to_numpy()
    return same
