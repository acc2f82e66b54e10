"""Reads a whole CSV, TSV, Parquet or JSON Lines file as named columns. pyarrow is imported only when one is read."""

import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.text_files import read_lines, read_start, read_utf8
from loadstone.toolkit.tables.layout import HEAD_LINES, Layout, find_layout
from loadstone.toolkit.tables.spelling import folded, shown_mark, totals_note

# `digits` are whole numbers that would not survive as numbers, such as 007.
Kind: TypeAlias = Literal["numbers", "digits", "text", "lists", "objects"]

_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_OBJECT = re.compile(rb'\s*\{\s*"')
_JSON_LIST = re.compile(rb'\s*\[\s*\{\s*"')


class TableFile:
    """A table in memory. Its format is told by its content, and its errors name the line, the column and the cell."""

    path: Path
    # With no header these are 1, 2 and so on. A header's gap is named as by pandas, such as `Unnamed: 0`.
    names: list[str]
    # What was assumed or left out, as sentences for the user. `numbers` may add to them.
    notes: list[str]
    # The one among them that says that a row of totals was left out.
    totals_note: str | None
    has_header: bool

    def __init__(
        self,
        path: Path,
        *,
        wanted: Collection[str] = (),
        header_line: int | None = None,
        decimal_mark: str | None = None,
        mend: Callable[[str], str] | None = None,
        ragged: bool = False,
    ) -> None:
        """`wanted` holds names that the header may have, which helps to tell it from a title.

        `header_line` says where the header is, or with 0 that there is none. `mend` rewrites each line of text first.
        A `ragged` table is a log: each row has a number or a time, and is cut or padded to the table's width.
        """
        from loadstone.toolkit.tables import typed_formats

        self.path, self.notes, self.totals_note, self.has_header = path, [], None, True
        self._decimal_mark = decimal_mark
        self._layout: Layout | None = None
        self._find_lines: Callable[[], Sequence[int] | NDArray[Any]] | None = None
        start = read_start(path, 4)
        if start in _WORKBOOK_SIGNATURES:
            raise InputError(f"{path} is a workbook or an archive. Save the table in it as CSV.")
        if start == _PARQUET_SIGNATURE:
            self._table = typed_formats.read_parquet(path)
        elif _JSON_OBJECT.match(content := read_utf8(path)):
            self._table = typed_formats.read_json_lines(path, content)
            self._find_lines = lambda: [number for number, _ in read_lines(path)]
        elif _JSON_LIST.match(content):
            raise InputError(f"{path} is one JSON list. Save it as JSON Lines, with an object on each line.")
        else:
            if mend:
                content = "\n".join(map(mend, content.decode().split("\n"))).encode()
            self._read_delimited(content, wanted, header_line, ragged=ragged)
        self.names = self._table.column_names
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{path} has more than one column named '{repeated[0]}'. Give each its own name.")
        if not len(self):
            raise InputError(f"{path} has no rows of data. Add some.")

    def __len__(self) -> int:
        return len(self._table)

    def find(self, *names: str) -> str | None:
        """Returns the column with the first of these names that one has, whatever its case, spaces and punctuation."""
        for name in names:
            alike = [name] if name in self.names else [own for own in self.names if folded(own) == folded(name)]
            if len(alike) == 1:
                return alike[0]
        return None

    def kind(self, name: str) -> Kind:
        from pyarrow import types

        from loadstone.toolkit.tables.cells import text_kind

        column = self._column(name)
        if self._layout:
            return text_kind(column)
        if types.is_struct(column.type) or types.is_map(column.type):
            return "objects"
        if types.is_nested(column.type):
            return "lists"
        return "numbers" if _is_numeric(column.type) else "text"

    def cells(self, name: str) -> Any:
        """Returns a pyarrow ChunkedArray. A CSV or TSV file's cells are text, without the spaces around it."""
        from loadstone.toolkit.tables.cells import tidy

        return tidy(self._column(name)) if self._layout else self._column(name)

    def first(self, name: str) -> object:
        """Returns a column's first cell as it is written."""
        return self._column(name)[0].as_py()

    def numbers(self, name: str) -> NDArray[Any]:
        """Returns booleans, integers or floats. An empty cell makes them floats, and is NaN."""
        import pyarrow

        from loadstone.toolkit.tables.cells import CellError, holds, leaves_mark_open, to_numbers

        column = self._column(name)
        if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            # Semicolons come from the countries that write 1.234 for a thousand and more.
            doubt_points = self._layout is not None and self._layout.separator == ";"
            table_mark = self._table_mark
            if table_mark == "," and self._layout and self._layout.separator == "," and holds(column, "."):
                # Between commas, another column's "1,2" may well be a list.
                table_mark, doubt_points = None, True
            is_doubtful = table_mark == "," or (table_mark and doubt_points)
            if is_doubtful and not self._decimal_mark and leaves_mark_open(column):
                self._note_borrowed_mark(name)
            try:
                column = to_numbers(column, self._decimal_mark, table_mark, doubt_points=doubt_points)
            except CellError as error:
                cell = column[error.row].as_py().strip()
                raise InputError(f"{self.place(error.row)}: '{name}' is {cell[:40]!r}, {error.fault}") from None
        elif not _is_numeric(column.type):
            raise InputError(f"{self.path}: '{name}' holds {column.type}, not numbers. Choose another column.")
        numbers: NDArray[Any] = (column.cast("float64", safe=False) if column.null_count else column).to_numpy()
        return numbers

    def place(self, row: int) -> str:
        """Says where a row is in the file. Rows count from 0."""
        return f"{self.path}:{self._lines[row]}" if row < len(self._lines) else f"{self.path}, row {row + 1}"

    @cached_property
    def _lines(self) -> Sequence[int] | NDArray[Any]:
        return self._find_lines() if self._find_lines else ()

    @cached_property
    def _table_mark(self) -> str | None:
        return shown_mark(cell for row in self._layout.sample for cell in row.cells) if self._layout else None

    def _note_borrowed_mark(self, name: str) -> None:
        note = (
            f"In {self.path.name}, the decimal mark of '{name}' is assumed to be '{self._table_mark}', as elsewhere in "
            "the table. dataset.decimal_mark overrides that."
        )
        if note not in self.notes:
            self.notes.append(note)

    def _column(self, name: str) -> Any:
        from pyarrow import types

        if (found := self.find(name)) is None:
            raise InputError(f"{self.path} has no column '{name}'. {suggest(name, self.names)}")
        column = self._table[found]
        if types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if types.is_decimal(column.type):
            return column.cast("float64")
        return column.cast("string") if types.is_temporal(column.type) else column

    def _read_delimited(
        self, content: bytes, wanted: Collection[str], header_line: int | None, *, ragged: bool
    ) -> None:
        from loadstone.toolkit.tables.delimited import read_body

        if not content.endswith(b"\n"):
            content += b"\n"
        head = [line.decode() for line in islice(io.BytesIO(content), HEAD_LINES + (header_line or 0))]
        self._layout = layout = find_layout(head, wanted, header_line, ragged=ragged)
        self.has_header = layout.header is not None
        body = read_body(self.path, content, layout, ragged=ragged)
        self._find_lines = body.lines
        self._table = body.data()
        written = layout.names or [""] * layout.width
        # A separator at the end of each line makes a column with neither a name nor values.
        kept = [position for position, name in enumerate(written) if name or _has_values(self._table[position])]
        names = [(written[each] or f"Unnamed: {each}") if layout.header else str(each + 1) for each in kept]
        if ragged:
            # Only one or two of a log's columns are read, so a repeated name need not stop it.
            names = [f"{name} ({each + 1})" if name in names[:each] else name for each, name in enumerate(names)]
        self._table = self._table.select(kept).rename_columns(names)
        if header_line is None:
            self.notes += _assumptions(self.path, layout)
        if body.ends_in_total:
            self.totals_note = totals_note(self.path)
            self.notes.append(self.totals_note)


def _assumptions(path: Path, layout: Layout) -> list[str]:
    found = []
    if layout.titles:
        found.append(f"the text above line {layout.titles[-1].last_line + 1} was taken for a title")
    if not layout.header:
        found.append("no header was found, so the columns are named 1, 2 and so on")
    elif any(name.isdecimal() for name in layout.names):
        found.append(f"the numbers on line {layout.header.first_line} were taken for the columns' names")
    remedy = "If that is wrong, set dataset.header_line to the header's line, or to 0 for none."
    return [f"In {path.name}, {' and '.join(found)}. {remedy}"] if found else []


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    return any(test(kind) for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_null))


def _has_values(column: Any) -> bool:
    from pyarrow import compute

    return bool(compute.any(compute.not_equal(compute.utf8_trim_whitespace(column), "")).as_py())
