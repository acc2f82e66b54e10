"""Reads CSV, TSV and similar tables with pyarrow, one block of lines at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from loadstone.sdk.errors import InputError
from loadstone.sdk.text_files import read_lines

MAX_COLUMNS = 10_000
_BLOCK_CHARACTERS = 1 << 19

# A line's number and its text.
_Line: TypeAlias = tuple[int, str]


def read_table(
    path: Path, lines: Iterable[_Line] | None = None, *, separators: str = "\t;,"
) -> Iterator[tuple[int, list[str]]]:
    """Streams the rows that are not empty, each as its line's number and its cells without surrounding spaces.

    A row is one line, a header is a row like any other, and rows may differ in length. The separator is the first of
    `separators` in the first line that has any. To read only some lines, or to mend them first, pass them as `lines`
    in the form that `read_lines` gives.
    """
    separator = None
    for block in _blocks(read_lines(path, strip=False) if lines is None else lines):
        if separator is None:
            separator = next((mark for _, text in block for mark in separators if mark in text), None)
        rows = _split(path, block, separator or separators[0])
        for number, _ in block:
            # A spreadsheet saves an empty row as its separators.
            if any(rows[number]):
                yield number, rows[number]


def _blocks(lines: Iterable[_Line]) -> Iterator[list[_Line]]:
    """Groups lines into blocks. Given the file itself, pyarrow would not tell which line a row came from."""
    block: list[_Line] = []
    characters = 0
    for line in lines:
        block.append(line)
        characters += len(line[1])
        if characters >= _BLOCK_CHARACTERS:
            yield block
            block, characters = [], 0
    if block:
        yield block


def _split(path: Path, block: list[_Line], separator: str) -> dict[int, list[str]]:
    """Returns each line's cells, by the line's number."""
    for number, text in block:
        if len(text) >= MAX_COLUMNS and text.count(separator) >= MAX_COLUMNS:
            raise InputError(f"{path}:{number}: the row has over {MAX_COLUMNS:,} cells. Check its separators.")
    rows, others = _parse(path, block, separator, width=block[0][1].count(separator) + 1)
    # pyarrow reads rows of one width at a time.
    for width, lines in others.items():
        rows |= _parse(path, lines, separator, width)[0]
    return rows


def _parse(
    path: Path, lines: list[_Line], separator: str, width: int
) -> tuple[dict[int, list[str]], dict[int, list[_Line]]]:
    """Returns the rows that have `width` cells by their lines' numbers, and the other lines by their widths."""
    import pyarrow
    from pyarrow import csv

    other_widths: dict[int, int] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        other_widths[row.number] = row.actual_columns
        return "skip"

    # An empty row goes last, so that a quote left open on the last line also swallows a row.
    content = "\n".join([*(text for _, text in lines), separator * (width - 1), ""]).encode()
    names = [str(column) for column in range(width)]
    table = csv.read_csv(
        pyarrow.BufferReader(content),
        csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
        csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
    )
    if table.num_rows + len(other_widths) <= len(lines):
        number = next((number for number, text in lines if text.count('"') % 2), lines[0][0])
        raise InputError(f"{path}:{number}: a quote is not closed on this line. Close it, and keep a row on one line.")

    columns = [map(str.strip, column.to_numpy().tolist()) for column in table.columns]
    parsed = zip(*columns, strict=True)
    rows, others = {}, defaultdict(list)
    for position, line in enumerate(lines, 1):
        if position in other_widths:
            others[other_widths[position]].append(line)
        else:
            rows[line[0]] = list(next(parsed))
    return rows, others
