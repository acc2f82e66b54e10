"""Works out from a text table's first lines what separates its cells, and where its header and its data start."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from loadstone.toolkit.tables.spelling import folded, is_number, is_word

# Where two fit equally, the earlier wins: a comma may also be a decimal mark.
_SEPARATORS = "\t;,|"
# The separator of a table with one column, since no text holds it.
ONE_COLUMN = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=([\t -/:-@|])"?[,;\t]*\n?')
_MOST_TITLES = 30
HEAD_LINES = 100
# A date, a clock time or a list of ids.
_FIGURES = re.compile(r"\d[-+\d:.,/TZ ]*")
# A spreadsheet's #DIV/0! or #N/A, in any language.
_ERROR_CELL = re.compile(r"#\S+[!?]|#N/[A-Z]")


@dataclass(frozen=True)
class Row:
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """Counts the cells up to the last one that is not empty."""
        return max(position for position, cell in enumerate(self.cells, 1) if cell)


@dataclass(frozen=True)
class Layout:
    separator: str
    titles: list[Row]
    header: Row | None
    # The first rows of the data.
    sample: list[Row]

    @property
    def names(self) -> list[str]:
        if not self.header:
            return []
        # NumPy writes its header as a comment.
        return [self.header.cells[0].removeprefix("# "), *self.header.cells[1:]]

    @property
    def lines_above(self) -> int:
        return max((row.last_line for row in [*self.titles, self.header] if row), default=0)

    @property
    def width(self) -> int:
        return len(self.names) or _commonest(len(row.cells) for row in self.sample)


def find_layout(
    lines: Sequence[str], wanted: Collection[str] = (), header_line: int | None = None, *, ragged: bool = False
) -> Layout:
    """`wanted` holds names that a header may have. `header_line` says where it is, or with 0 that there is none.

    In a `ragged` table, such as a log, the rows differ in width, and each has a number, a time or a list of ids.
    """
    known = {folded(name) for name in wanted if not name.isdecimal()}
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    skipped = max(1 if hint else 0, (header_line or 1) - 1)
    separator = hint[1] if hint else _separator(lines, skipped, known, ragged=ragged)
    rows = _rows(lines, separator, skipped)
    hints = [Row(1, 1, [lines[0].strip()])] if hint else []
    if header_line == 0 or not rows:
        return Layout(separator, hints, None, rows)
    if header_line:
        return Layout(separator, [], rows[0], rows[1:])
    if ragged:
        header, first = _ragged_top(rows, known)
        return Layout(separator, [*hints, *(row for row in rows[:first] if row is not header)], header, rows[first:])
    top = _top_row(rows, known)
    if _names_any(rows[top], known) or _is_header(rows[top], rows[top + 1 :]):
        return Layout(separator, rows[:top], rows[top], rows[top + 1 :])
    if top and _is_comment(rows[top - 1]) and rows[top - 1].extent == rows[top].extent > 1:
        return Layout(separator, rows[: top - 1], rows[top - 1], rows[top:])
    # With no header, a sparse first row is still data.
    first = next((position for position, row in enumerate(rows[:top]) if _has_number(row)), top)
    return Layout(separator, [*hints, *rows[:first]], None, rows[first:])


def _rows(lines: Sequence[str], separator: str, skipped: int) -> list[Row]:
    """Returns the rows that are not empty. Unlike pyarrow, the csv module takes any mix of widths."""
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    while (first_line := skipped + reader.line_num + 1) <= len(lines):
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            # Quotes that do not suit this separator count against it.
            continue
        if any(cell.strip(_SEPARATORS) for cell in cells):
            rows.append(Row(first_line, skipped + reader.line_num, cells))
    return rows


def _separator(lines: Sequence[str], skipped: int, known: Collection[str], *, ragged: bool) -> str:
    """Returns the separator that splits the most lines into rows of one width or, if ragged, into values."""
    best, most = ONE_COLUMN, 0
    for separator in _SEPARATORS:
        rows = _rows(lines, separator, skipped)
        alike = _ragged_fit(rows, lines, known) if ragged else _even_fit(rows, separator, lines, known)
        if alike > most:
            best, most = separator, alike
    return best


def _even_fit(rows: list[Row], separator: str, lines: Sequence[str], known: Collection[str]) -> int:
    width = _commonest(len(row.cells) for row in rows if len(row.cells) > 1)
    alike = sum(row.last_line - row.first_line + 1 for row in rows if len(row.cells) == width > 1)
    return 0 if alike and len(rows[0].cells) == 1 and _is_one_column(rows, separator, lines, known) else alike


def _ragged_fit(rows: list[Row], lines: Sequence[str], known: Collection[str]) -> int:
    split = [row for row in rows if len(row.cells) > 1]
    data = [row for row in rows if _is_data(row)]
    # Decimal commas split a lone column too, but not its header or its whole numbers.
    are_numbers = data and all(is_number(lines[row.first_line - 1].strip()) for row in data)
    if are_numbers and any(len(row.cells) == 1 for row in rows[max(0, rows.index(data[0]) - 1) :]):
        return 0
    return sum(not data or any(map(_is_value, row.cells)) or _names_any(row, known) for row in split)


def _is_one_column(rows: list[Row], separator: str, lines: Sequence[str], known: Collection[str]) -> bool:
    """Says whether a first row of one cell is a lone column's, and not a title above a wider table."""
    start = next(position for position, row in enumerate(rows) if len(row.cells) > 1)
    table = rows[start:]
    if _names_any(rows[start], known) and len(table) > 1:
        return False
    mostly_split = 3 * sum(len(row.cells) > 1 for row in table) >= 2 * len(table)
    if len(table) < 2 or not mostly_split or start > _MOST_TITLES or _names_any(rows[0], known):
        return True
    texts = [lines[row.first_line - 1].strip() for row in table]
    is_prose = not any(map(_has_number, table)) and all(f"{separator} " in text for text in texts[:2])
    return is_prose or all(map(is_number, texts))


def _top_row(rows: list[Row], known: Collection[str]) -> int:
    """Returns the position of the first row that is no title, comment or note."""
    usual = _commonest(row.extent for row in rows if not _is_comment(row))
    full = [position for position, row in enumerate(rows[:_MOST_TITLES]) if _is_full(row, usual)] or [0]
    for previous, position in pairwise(full):
        above, row = rows[previous], rows[position]
        if _names_any(above, known) or is_number(above.cells[0]):
            break
        # Notes, or the names of groups of columns, can be as wide as the table.
        set_apart = row.first_line > rows[position - 1].last_line + 1
        named = _names_any(row, known)
        is_lone_title = usual == 1 and previous == full[0] and " " in above.cells[0]
        if is_lone_title and set_apart and _is_followed_at_once(rows, position):
            return position
        if (named and set_apart) or ((named or set_apart) and _heads_numbers(row, rows[position + 1 :])):
            return position
    return full[0]


def _ragged_top(rows: list[Row], known: Collection[str]) -> tuple[Row | None, int]:
    """Returns any header, and the position at which the data starts. A row of units may lie between them."""
    top = list(takewhile(lambda row: not _is_value(row.cells[0]), rows[:_MOST_TITLES]))
    named = next((position for position, row in enumerate(top) if _names_any(row, known) and not _is_data(row)), 0)
    first = next((position for position in range(named, len(rows)) if _is_data(rows[position])), named + 1)
    above = rows[named:first][::-1]
    # A title may share a word with the header beneath it.
    headers = [row for row in above if _names_any(row, known)]
    is_wide = any(row.extent > 1 for row in rows[first : first + 1])
    headers = headers or [row for row in above[:1] if row.cells[0][:1] != "#" and (row.extent > 1 or not is_wide)]
    return max(headers, key=lambda row: row.extent, default=None), first


def _is_data(row: Row) -> bool:
    is_remark = row.cells[0].startswith("#") and not _ERROR_CELL.fullmatch(row.cells[0])
    return row.cells[0][:1].isdecimal() or (not is_remark and any(map(_is_value, row.cells)))


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_FIGURES.fullmatch(cell))


def _is_followed_at_once(rows: list[Row], position: int) -> bool:
    return any(row.first_line == rows[position].last_line + 1 for row in rows[position + 1 : position + 2])


def _is_full(row: Row, usual: int) -> bool:
    # pandas leaves the name of its index empty.
    filled = 1 + sum(map(bool, row.cells[1:]))
    return row.extent >= usual and 2 * filled > usual and not _is_comment(row)


def _is_header(row: Row, below: list[Row]) -> bool:
    # pandas numbers the columns that have no names.
    numbered = row.cells[:3] in (["0", "1", "2"], ["", "0", "1"])
    return numbered or not _has_number(row) or _heads_numbers(row, below)


def _heads_numbers(row: Row, below: list[Row]) -> bool:
    for position, cell in enumerate(row.cells):
        column = [other.cells[position] for other in below if other.cells[position : position + 1] not in ([], [""])]
        if is_word(cell) and column and all(map(is_number, column)):
            return True
    return False


def _names_any(row: Row, known: Collection[str]) -> bool:
    return not _has_number(row) and any(folded(cell) in known for cell in row.cells)


def _has_number(row: Row) -> bool:
    return any(map(is_number, row.cells))


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("# ")


def _commonest(sizes: Iterable[int]) -> int:
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size], size), default=1)
