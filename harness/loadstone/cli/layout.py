"""Fits tables and sentences to a terminal. In a log they keep to one line each, so that they can be searched."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from loadstone.reports.table import FAILING_WORDS, ReportTable

_COLOURS = {"valid": "green", "passed": "green", "best": "green", **dict.fromkeys(FAILING_WORDS, "red")}
_LOG_WIDTH = 160
_GAP = 2
# A column of text may be wrapped down to this width. Numbers are never wrapped.
_LEAST_TEXT = 24


def say(console: Console, text: str, style: str = "") -> None:
    """Print text, broken between words on a terminal. A path or a flag is never cut."""
    if console.is_terminal:
        wrapper = textwrap.TextWrapper(console.width, break_long_words=False, break_on_hyphens=False)
        text = "\n".join(wrapper.fill(line) for line in text.splitlines())
    console.print(text, style=style, soft_wrap=True)


def show_table(console: Console, table: ReportTable) -> None:
    """Print a table. One that is too wide comes in parts, each with the columns that name a row."""
    columns = _Columns(table, console.width if console.is_terminal else _LOG_WIDTH)
    for position, part in enumerate(columns.parts()):
        if position:
            console.print()
        show_grid(console, columns.grid(part), columns.room)
    if table.note:
        say(console, table.note)
    console.print()


def show_grid(console: Console, grid: Grid, width: int) -> None:
    """Print it with no spaces at the ends of its lines."""
    for segments in console.render_lines(grid, console.options.update_width(width), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


class _Columns:
    """Shares a table's columns, by their positions, among parts that fit the room."""

    def __init__(self, table: ReportTable, room: int) -> None:
        self.room = room
        self._rows, self._labels, self._titles = table.rows, len(table.labels), [*table.labels, *table.numbers]
        self._widths = [max(map(cell_len, column)) for column in zip(self._titles, *table.rows, strict=True)]

    def parts(self) -> list[list[int]]:
        every = list(range(len(self._titles)))
        if self._fits(every):
            return [every]
        naming = self._naming()
        rest = every[len(naming) :]
        labels = [each for each in rest if each < self._labels]
        numbers = rest[len(labels) :]
        return [part for group in (labels, numbers) if group for part in self._halved(naming, group)] or [every]

    def grid(self, part: Sequence[int]) -> Grid:
        widths = {column: self._widths[column] for column in part}
        texts = [column for column in part if column < self._labels]
        for _ in range(sum(widths.values()) + _GAP * (len(part) - 1) - self.room):
            if texts and widths[widest := max(texts, key=widths.__getitem__)] > 1:
                widths[widest] -= 1
        grid = Grid(box=None, pad_edge=False)
        for column, width in widths.items():
            title = self._titles[column]
            grid.add_column(title, justify="left" if column in texts else "right", overflow="fold", width=width)
        for row in self._rows:
            grid.add_row(*(Text(row[column], _COLOURS.get(row[column], "")) for column in part))
        return grid

    def _naming(self) -> list[int]:
        """Give the fewest leading columns that tell the rows apart, as far as they leave room for others."""
        naming = [0]
        while len({tuple(row[: len(naming)]) for row in self._rows}) < len(self._rows):
            wider = [*naming, len(naming)]
            if len(wider) >= len(self._titles) or self._least_width(wider) > 0.65 * self.room:
                break
            naming = wider
        return naming

    def _halved(self, naming: list[int], group: list[int]) -> list[list[int]]:
        if len(group) == 1 or self._fits(naming + group):
            return [naming + group]
        middle = len(group) // 2
        return self._halved(naming, group[:middle]) + self._halved(naming, group[middle:])

    def _fits(self, part: Sequence[int]) -> bool:
        return self._least_width(part) <= self.room

    def _least_width(self, part: Sequence[int]) -> int:
        widths = [min(self._widths[each], _LEAST_TEXT) if each < self._labels else self._widths[each] for each in part]
        return sum(widths) + _GAP * (len(part) - 1)
