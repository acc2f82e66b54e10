"""Turns a recorded trace's times, or the gaps between them, into a schedule."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from loadstone.procedures.arrivals import Offsets, nanoseconds
from loadstone.procedures.trace_columns import (
    GAP_WORDS,
    UNIT_WORDS,
    TimeColumn,
    clock_seconds,
    not_a_time,
    plain_number,
    read_time_column,
    words,
)
from loadstone.sdk.errors import InputError
from loadstone.toolkit.tables.spelling import shown_mark

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# As seconds these are 1973 and the year 5000, so a larger epoch time counts in a finer unit.
_EARLIEST_EPOCH, _LATEST_EPOCH = 1e8, 1e11
_AS_GAPS = (
    "If they are the gaps between requests, set sweep.intervals: true and sweep.time_unit, which for "
    "perf_analyzer's file is us."
)


@dataclass(frozen=True)
class Trace:
    offsets: Offsets
    # What was assumed, as sentences for the user.
    assumptions: list[str]


def read_trace(path: Path, column: str | None = None, unit: str | None = None, intervals: bool | None = None) -> Trace:
    """Whatever is not given comes from the header. Failing that, the first column holds seconds or epoch times."""
    found = read_time_column(path, column)
    values, are_numbers = _values(found)
    named = words(found.name)
    unit = unit or next((UNIT_WORDS[word] for word in sorted(named) if word in UNIT_WORDS), None)
    assumptions = [found.totals_note] if found.totals_note else []
    if found.assumed:
        which = f"the column '{found.name}'" if found.name else "the first column that can hold them"
        assumptions.append(f"The times in {path.name} are assumed to be in {which}. sweep.time_column overrides that.")
    is_offset = are_numbers and len(values) > 0 and values.min() < _EARLIEST_EPOCH
    if intervals is None and is_offset and named & GAP_WORDS:
        intervals = True
    if intervals:
        _check_gaps(found, values, are_numbers=are_numbers)
        seconds = np.cumsum(values) / _PER_SECOND[unit or "s"]
    else:
        if is_offset and intervals is None:
            _refuse_likely_gaps(path, values, unit)
        seconds = np.sort(values) / (_PER_SECOND[unit] if unit and are_numbers else 1)
    if len(np.unique(seconds)) < 2:
        raise InputError(f"{path} needs at least two different times. Write one on each line, in seconds. {_AS_GAPS}")
    if not intervals:
        while seconds[0] > _LATEST_EPOCH:
            seconds /= 1000
        seconds -= seconds[0]
    if seconds[-1] > 1e9:
        raise InputError(f"{path} spans over 30 years. Check that all its times are in seconds from the same start.")
    if not unit and (intervals or (is_offset and (values == np.rint(values)).all())):
        assumptions.append(f"The numbers in {path.name} are assumed to be seconds. sweep.time_unit overrides that.")
    if is_offset and intervals is None and (np.diff(values) < 0).any():
        assumptions.append(f"The times in {path.name} are out of order, and were sorted. {_AS_GAPS}")
    return Trace(nanoseconds(seconds), assumptions)


def _values(column: TimeColumn) -> tuple[NDArray[np.float64], bool]:
    """Returns the numbers or, for ISO 8601, the seconds since 1970; and whether all were numbers."""
    values, are_numbers = [], True
    mark = shown_mark(cell for _, cell in column.cells[:1000]) or "."
    for place, cell in column.cells:
        if "," in cell and mark == "." and plain_number(cell) is not None and shown_mark([cell]) is None:
            raise InputError(f"{place}: the comma in '{cell}' may stand between thousands. Write a decimal point.")
        if (value := plain_number(cell)) is None:
            are_numbers = False
            if (value := clock_seconds(cell)) is None:
                raise not_a_time(place, cell)
        values.append(value)
    return np.array(values, np.float64), are_numbers


def _check_gaps(column: TimeColumn, values: NDArray[np.float64], *, are_numbers: bool) -> None:
    if not are_numbers or (values < 0).any():
        place, cell = column.cells[int((values < 0).argmax())]
        raise InputError(f"{place}: '{cell[:40]}' is no gap. Write numbers from 0, or set sweep.intervals: false.")


def _refuse_likely_gaps(path: Path, values: NDArray[np.float64], unit: str | None) -> None:
    """Read as seconds, gaps in microseconds would be replayed for hours."""
    if len(values) < 2 or values.max() < 1000 or (values != np.rint(values)).any():
        return
    steps = np.diff(values)
    if min((steps < 0).mean(), (steps > 0).mean()) >= 0.1:
        evidence = "go up and down"
    elif not unit and values.min() > 0 and np.ptp(values) / len(steps) >= 1000:
        evidence = "would, as seconds, be over a quarter of an hour apart"
    else:
        return
    raise InputError(
        f"the numbers in {path}, such as {values[0]:.0f} and {values[1]:.0f}, {evidence}, so they may not be times. "
        f"{_AS_GAPS} If they are times, set sweep.intervals: false."
    )
