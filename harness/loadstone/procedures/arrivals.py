"""Works out when each request of a paced trial is due, from a seed or from a file of recorded times."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.errors import InputError
from loadstone.sdk.text_files import read_lines
from loadstone.toolkit.tables import read_table

# Nanoseconds from the start, in order.
Offsets: TypeAlias = NDArray[np.int64]
# As seconds this would be the year 5000, so a larger epoch time counts in a finer unit.
_LATEST_EPOCH = 1e11
# Python's logging writes a comma between a clock time and its fraction.
_CLOCK_FRACTION = re.compile(r"(:\d\d),(\d{3}|\d{6})\b")


def draw(law: str, qps: float, seed: int, *, seconds: float, requests: int | None = None) -> Offsets:
    """Draws `requests` arrivals if that is given, else `seconds` of them. The first is at zero."""
    count = requests or max(1, round(qps * seconds))
    generator = np.random.default_rng(seed)
    # NumPy's Pareto is the Lomax form, and at shape 2 its variance is infinite.
    laws: dict[str, Callable[[int], NDArray[np.float64]]] = {
        "uniform": np.ones,
        "poisson": generator.standard_exponential,
        "pareto": lambda size: generator.pareto(2, size),
    }
    gaps = laws[law](count - 1)
    # Scaled to the exact rate, which a short draw could miss by a tenth. For Poisson that only fixes the count.
    return _nanoseconds(np.append(0, np.cumsum(gaps)) * (len(gaps) / (gaps.sum() or 1) / qps))


def replay(recorded: Offsets, qps: float | None) -> Offsets:
    return recorded if qps is None else _nanoseconds(recorded / 1e9 * mean_rate(recorded) / qps)


def mean_rate(times: NDArray[np.int64]) -> float:
    return (len(times) - 1) * 1e9 / max(1, int(times.max() - times.min()))


def read_timestamps(path: Path) -> Offsets:
    """Reads the times in a table's first column, after any header."""
    times = []
    for position, (number, cells) in enumerate(read_table(path, _unambiguous_lines(path))):
        field = cells[0]
        is_header = position == 0 and field[:1].isalpha()
        if (seconds := _seconds(field)) is not None:
            times.append(seconds)
        elif not is_header:
            raise InputError(f"{path}:{number}: '{field[:40]}' is not a time. Write seconds, or an ISO 8601 time.")
    if len(set(times)) < 2:
        raise InputError(f"{path} needs at least two different times. Write one on each line, in seconds.")
    ordered = np.sort(times)
    while ordered[0] > _LATEST_EPOCH:
        ordered /= 1000
    if ordered[-1] - ordered[0] > 1e9:
        raise InputError(f"{path} spans over 30 years. Check that all its times are in seconds from the same start.")
    return _nanoseconds(ordered - ordered[0])


def _unambiguous_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the file's lines, with no comma left that could be taken for either a separator or a decimal mark."""
    rows = (line for line in read_lines(path) if line[1].strip(",;"))
    for position, (number, text) in enumerate(rows):
        if position == 0 and re.fullmatch(r"\d+,\d+", text):
            raise InputError(
                f"{path}:{number}: '{text}' may be one time or two columns. Write a decimal point, or add a header."
            )
        # A spreadsheet that saw one column quotes the whole row.
        if not re.match(r'"\d+,\d+"', text):
            text = text.replace('"', "")
        yield number, _CLOCK_FRACTION.sub(r"\1.\2", text)


def _seconds(field: str) -> float | None:
    try:
        seconds = float(field.replace(",", "."))
        return seconds if math.isfinite(seconds) else None
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(field)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _nanoseconds(seconds: NDArray[np.floating]) -> Offsets:
    return np.rint(seconds * 1e9).astype(np.int64)
