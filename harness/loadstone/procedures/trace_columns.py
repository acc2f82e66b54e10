"""Finds the column of times in a recorded trace, which may be a table or a log whose lines differ in width."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.text_files import read_lines
from loadstone.toolkit.tables.rows import read_table
from loadstone.toolkit.tables.spelling import folded, is_number, is_total, shown_mark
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
_SEPARATORS = "\t;,"
_MOST_TITLES = 30


@dataclass(frozen=True)
class TimeColumn:
    # Empty where there is no header.
    name: str
    # Each cell, after its place.
    cells: list[tuple[str, str]]
    # Whether only its position speaks for it.
    assumed: bool = False


def read_time_column(path: Path, asked: str | None) -> TimeColumn:
    if {".parquet", ".jsonl", ".ndjson"}.intersection(suffix.lower() for suffix in path.suffixes):
        table = TableFile(path)
        position, assumed = _choose(path, table.names, [str(table.first(name)) for name in table.names], asked)
        cells = table.cells(table.names[position]).to_pylist()
        return TimeColumn(
            table.names[position], [(table.place(row), str(cell)) for row, cell in enumerate(cells)], assumed
        )
    names, rows = _read_text(path, asked)
    if not rows:
        return TimeColumn("", [])
    first = rows[0][1]
    position, assumed = _choose(path, names, first, asked)
    positions = [position]
    # A spreadsheet may keep the day and the clock in two columns.
    clock = next((other for other, cell in enumerate(first) if _CLOCK.fullmatch(cell)), None)
    day = next((other for other, cell in enumerate(first) if re.fullmatch(r"\d{4}-\d\d-\d\d", cell)), None)
    if day is not None and clock is not None and position in (day, clock):
        positions = [day, clock]
    cells = [
        (f"{path}:{number}", " ".join("".join(row[each : each + 1]) for each in positions)) for number, row in rows
    ]
    return TimeColumn(names[position] if position < len(names) else "", cells, assumed)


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


def _read_text(path: Path, asked: str | None) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Returns the header's names, if there is one, and the rows beneath it."""
    lines = [(number, _unquoted(text)) for number, text in read_lines(path, strip=False) if text.strip(',;"\t ')]
    above = list(takewhile(lambda line: not _has_time(line[1]), lines[:_MOST_TITLES]))
    body = lines[len(above) :]
    if not body:
        if len(lines) > 1:
            raise not_a_time(f"{path}:{lines[-1][0]}", lines[-1][1])
        return [], []
    headers = [cells for line in above if not line[1].startswith("sep=") for _, cells in read_table(path, [line])]
    # A row of units may lie beneath the names, and titles above them.
    names = next((cells for cells in reversed(headers) if any(_rank(name, asked) > 1 for name in cells)), None)
    names = names or (headers[-1] if headers else [])
    if names[:1] and names[0].startswith("#") and not any(_rank(name, asked) for name in names):
        names = []
    texts = [text.strip() for _, text in body]
    if len(names) <= 1 and any("," in text for text in texts) and all(map(is_number, texts)):
        _check_decimal_commas(path, body, has_header=bool(names))
        return names, [(number, [text.strip()]) for number, text in body]
    # Under a header, a comma is a fraction's only if the row would otherwise have a cell too many.
    if len(names) <= 1 or ";" in texts[0] or "\t" in texts[0] or texts[0].count(",") >= len(names):
        body = [(number, _CLOCK_FRACTION.sub(r"\1.\2", text)) for number, text in body]
    # The header shows the separator, whatever the first row's text holds.
    in_header = [mark for mark in _SEPARATORS if len(names) > 1 and mark in above[-1][1]]
    rows = list(read_table(path, body, separators="".join(in_header) or _SEPARATORS))
    return names, rows[:-1] if rows and is_total(rows[-1][1]) else rows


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
    """Removes quotes that are left open, or that a spreadsheet which saw one column put around a whole row."""
    is_whole_row = re.fullmatch(r'"[^"]*(""[^"]*)*"[,;]*', text) and not re.match(r'"\d+,\d+"', text)
    return text.replace('"', "") if is_whole_row or text.count('"') % 2 else text


def _has_time(text: str) -> bool:
    cells = [cell.strip(' "') for cell in re.split("[,;\t]", text)]
    starts_with_digit = cells[0][:1].isdecimal()
    return starts_with_digit or (
        not text.startswith("#") and any(plain_number(cell) is not None or clock_seconds(cell) for cell in cells)
    )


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
