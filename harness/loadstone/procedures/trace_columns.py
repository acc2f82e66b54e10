"""Finds the column of times in a recorded trace, which may be a table or a log whose lines differ in width."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.text_files import read_lines
from loadstone.toolkit.tables.layout import HEAD_LINES
from loadstone.toolkit.tables.spelling import folded, is_number, shown_mark
from loadstone.toolkit.tables.table_file import TableFile

GAP_WORDS = {"interval", "intervals", "gap", "gaps", "delta", "interarrival", "inter"}
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "\u03bcs", "usec", "micros", "microsecond", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanosecond", "nanoseconds"), "ns"),
}
_TIME_WORDS = {"time", "times", "timestamp", "timestamps", "ts", "t", "datetime", "date", "epoch", "offset", "at"}
_START_WORDS = {"arrival", "arrived", "start", "started", "sent", "created"}
_LATER_WORDS = {"end", "ended", "finish", "finished", "response", "latency", "duration", "service", "processing"}
_COUNT_WORDS = {"id", "index", "idx", "no", "number", "row"}
# Python's logging writes a comma between a clock time and its fraction.
_CLOCK_FRACTION = re.compile(r"(:\d\d),(\d{3}|\d{6})\b")
_CLOCK = re.compile(r"\d\d:\d\d.*")
_QUOTED_CELL = re.compile(r'(?:^|(?<=[,;\t])) ?"(?:[^"]|"")*" *(?=[,;\t]|$)')


@dataclass(frozen=True)
class TimeColumn:
    # Empty where there is no header.
    name: str
    # Each cell, after its place.
    cells: list[tuple[str, str]]
    # Whether only its position speaks for it.
    assumed: bool
    totals_note: str | None


def read_time_column(path: Path, asked: str | None) -> TimeColumn:
    is_typed = {".parquet", ".jsonl", ".ndjson"}.intersection(suffix.lower() for suffix in path.suffixes)
    table = TableFile(path) if is_typed else _read_log(path, asked)
    names = [re.sub(r"^Unnamed: \d+$", "", name) for name in table.names] if table.has_header else []
    first = [str(table.cells(name)[0].as_py()) for name in table.names]
    position, assumed = _choose(path, names, first, asked)
    positions = [position]
    # A spreadsheet may keep the day and the clock in two columns.
    clock = next((other for other, cell in enumerate(first) if _CLOCK.fullmatch(cell)), None)
    day = next((other for other, cell in enumerate(first) if re.fullmatch(r"\d{4}-\d\d-\d\d", cell)), None)
    if day is not None and clock is not None and position in (day, clock):
        positions = [day, clock]
    columns = [map(str, table.cells(table.names[each]).to_pylist()) for each in positions]
    cells = [(table.place(row), " ".join(parts)) for row, parts in enumerate(zip(*columns, strict=True))]
    return TimeColumn(names[position] if names else "", cells, assumed, table.totals_note)


def words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def plain_number(cell: str) -> float | None:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def clock_seconds(cell: str) -> float | None:
    try:
        moment = datetime.fromisoformat(cell)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


def _read_log(path: Path, asked: str | None) -> TableFile:
    head = [(number, _unquoted(text)) for number, text in islice(read_lines(path), HEAD_LINES)]
    wanted = {cell for _, text in head for cell in re.split("[,;\t]", text) if _rank(cell, asked) > 1}
    table = TableFile(path, wanted=wanted, mend=_unquoted, ragged=True)
    width = len(table.names) if table.has_header else 1
    body = [line for line in head if re.match(r"[-+]?\d", line[1])]
    is_numbers = all(is_number(text) for _, text in body) and any("," in text for _, text in body)
    if is_numbers and width == 1:
        _check_decimal_commas(path, body, has_header=table.has_header)
        return TableFile(path, wanted=wanted, mend=lambda text: _unquoted(text).replace(",", "."), ragged=True)
    # Under a header, a comma is a fraction's only if the row would otherwise have a cell too many.
    clocked = next((text for _, text in head if _CLOCK_FRACTION.search(text)), "")
    if clocked and (width == 1 or clocked.count(",") >= width):
        return TableFile(
            path, wanted=wanted, mend=lambda text: _CLOCK_FRACTION.sub(r"\1.\2", _unquoted(text)), ragged=True
        )
    return table


def not_a_time(place: str, cell: str) -> InputError:
    return InputError(
        f"{place}: '{cell[:40]}' is not a time. Write seconds or an ISO 8601 time, or choose another column "
        "with sweep.time_column."
    )


def _check_decimal_commas(path: Path, body: list[tuple[int, str]], *, has_header: bool) -> None:
    texts = [text.strip() for _, text in body]
    number, text = next(line for line in body if "," in line[1])
    if not has_header and all(re.fullmatch(r"\d+,\d+", text) for text in texts):
        raise InputError(
            f"{path}:{number}: '{text}' may be one time or two columns. Write a decimal point, or add a header."
        )
    if shown_mark(texts) != ",":
        raise InputError(
            f"{path}:{number}: the comma in '{text}' may be a decimal mark or stand between thousands. "
            "Write a decimal point, and no other mark."
        )


def _unquoted(text: str) -> str:
    """Removes quotes that are stray or left open, or that a spreadsheet which saw one column put around a whole row."""
    is_whole_row = re.fullmatch(r'"[^"]*(""[^"]*)*"[,;]*', text) and not re.match(r'"\d+,\d+"', text)
    return text.replace('"', "") if is_whole_row or '"' in _QUOTED_CELL.sub("", text) else text


def _choose(path: Path, names: list[str], first: list[str], asked: str | None) -> tuple[int, bool]:
    """Returns the position of the times, and whether that is an assumption."""
    if asked:
        if (named := next((at for at, name in enumerate(names) if folded(name) == folded(asked)), None)) is not None:
            return named, False
        if asked.isdecimal() and 1 <= int(asked) <= len(first):
            return int(asked) - 1, False
        remedy = suggest(asked, names) if names else f"Give its position, from 1 to {len(first)}."
        raise InputError(f"sweep.time_column: {path} has no column '{asked}'. {remedy}")
    ranks = [_rank(name, None) for name in names]
    if max(ranks, default=0) > 1:
        return ranks.index(max(ranks)), ranks.count(max(ranks)) > 1
    dated = [at for at, cell in enumerate(first) if plain_number(cell) is None and clock_seconds(cell) is not None]
    if dated:
        return dated[0], len(dated) > 1
    if ranks and ranks[0]:
        return 0, sum(ranks) > 1
    if len(names) > 1 and (not names[0] or words(names[0]) & (_COUNT_WORDS | _LATER_WORDS)):
        if ranks.count(1) == 1:
            return ranks.index(1), True
        raise InputError(f"{path} has the columns {names!s:.200}. Say which holds the times with sweep.time_column.")
    return 0, bool(names) or sum(map(bool, first)) > 1


def _rank(name: str, asked: str | None) -> int:
    """Says how surely a column of this name holds the requests' times, from 0 for not at all."""
    own = words(name)
    if asked and folded(name) == folded(asked):
        return 4
    if own & (_LATER_WORDS | _COUNT_WORDS):
        return 0
    # `bytes_sent` and `created_by` are no times.
    starts = own & _START_WORDS and (own & _TIME_WORDS or own <= {*_START_WORDS, *UNIT_WORDS, "request", "on", "utc"})
    if starts or own & {"timestamp", "timestamps", "datetime"}:
        return 3
    if own & (_TIME_WORDS | GAP_WORDS):
        return 3 if own <= {*_TIME_WORDS, *UNIT_WORDS} else 2
    return 1 if own and own <= {*UNIT_WORDS, "elapsed"} else 0
