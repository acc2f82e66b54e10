"""Streams a CSV, TSV or similar table that may be larger than memory, one block of lines at a time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from loadstone.sdk.errors import InputError
from loadstone.sdk.text_files import read_lines
from loadstone.toolkit.tables.layout import HEAD_LINES, find_layout
from loadstone.toolkit.tables.spelling import is_total, totals_note

MAX_COLUMNS = 10_000
_BLOCK_CHARACTERS = 1 << 19

# A line's number and its text.
_Line: TypeAlias = tuple[int, str]


class TableRows:
    """A table that is read a row at a time. A row is one line with a number, a time or ids, and may have any width."""

    separator: str
    # Without a header there are no names, and its line is 0.
    names: list[str]
    header_line: int
    # Says that a row of totals was left out, once the last line has been read.
    totals_note: str | None

    def __init__(self, path: Path, *, wanted: Collection[str] = (), mend: Callable[[str], str] | None = None) -> None:
        """`wanted` and `mend` are as for TableFile."""
        self._path, self._mend, self.totals_note = path, mend, None
        head = dict(islice(self._mended_lines(), HEAD_LINES))
        lines = [head.get(number, "") + "\n" for number in range(1, max(head, default=0) + 1)]
        layout = find_layout(lines, wanted, ragged=True)
        self.separator, self.names, self._lines_above = layout.separator, layout.names, layout.lines_above
        self.header_line = layout.header.first_line if layout.header else 0
        self._header_text = head.get(self.header_line)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yields the number and the text of each line of data."""
        last = None
        for number, text in self._mended_lines():
            # A spreadsheet saves an empty row as its separators. Files that were joined each bring their header.
            if number > self._lines_above and text.strip(',;|"\t ') and text != self._header_text:
                if last:
                    yield last
                last = number, text
        if last and is_total([cell.strip('" ') for cell in last[1].split(self.separator)]):
            self.totals_note = totals_note(self._path)
        elif last:
            yield last

    def rows(self, lines: Iterable[tuple[int, str]] | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yields each line's number and its cells, without the spaces around them. `lines` chooses only some."""
        for block in _blocks(self.lines() if lines is None else lines):
            yield from sorted(_split(self._path, block, self.separator).items())

    def _mended_lines(self) -> Iterator[_Line]:
        lines = read_lines(self._path, strip=False)
        return ((number, self._mend(text)) for number, text in lines) if self._mend else lines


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
