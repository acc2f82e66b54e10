"""When each request of a paced trial is due. Pure and seeded."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.errors import InputError
from loadstone.sdk.text_files import read_lines

# Nanoseconds from the start, in order.
Offsets: TypeAlias = NDArray[np.int64]
# As seconds this would be the year 5000, so a larger epoch time counts in a finer unit.
_LATEST_EPOCH = 1e11


def draw(law: str, qps: float, seed: int, *, seconds: float, requests: int | None = None) -> Offsets:
    """`requests` arrivals if that is given, else `seconds` of them. The first is at zero."""
    count, generator = requests or max(1, round(qps * seconds)), np.random.default_rng(seed)
    # NumPy's Pareto is the Lomax form, and at shape 2 its variance is infinite.
    laws: dict[str, Callable[[int], Any]] = {
        "uniform": np.ones,
        "poisson": generator.standard_exponential,
        "pareto": partial(generator.pareto, 2),
    }
    gaps = laws[law](count - 1)
    # Scaled to the exact rate, which a short draw could miss by a tenth. For Poisson that only fixes the count.
    return _nanoseconds(np.append(0, np.cumsum(gaps)) * (len(gaps) / (gaps.sum() or 1) / qps))


def replay(recorded: Offsets, qps: float | None) -> Offsets:
    return recorded if qps is None else _nanoseconds(recorded / 1e9 * mean_rate(recorded) / qps)


def mean_rate(times: NDArray[np.int64]) -> float:
    return (len(times) - 1) * 1e9 / max(1, int(times.max() - times.min()))


def read_timestamps(path: Path) -> Offsets:
    """From the first column, after any header."""
    times = []
    for position, (number, text) in enumerate(read_lines(path)):
        if not position and re.fullmatch(r"\d+,\d+", text):
            raise InputError(
                f"{path}:{number}: '{text}' may be one time or two columns. Write a decimal point, or add a header."
            )
        # A comma after a clock time starts its fraction, as Python's logging writes it.
        marked = re.sub(r"(:\d\d),(\d{3}|\d{6})\b", r"\1.\2", text)
        field = re.split(r"[;\t]" if ";" in text else r"[,\t]", marked)[0].strip('" ')
        if (seconds := _seconds(field)) is not None:
            times.append(seconds)
        elif position or not field[:1].isalpha():
            raise InputError(f"{path}:{number}: '{field[:40]}' is not a time. Write seconds, or an ISO 8601 time.")
    if len(set(times)) < 2:
        raise InputError(f"{path} needs at least two different times. Write one on each line, in seconds.")
    ordered = np.sort(times)
    while ordered[0] > _LATEST_EPOCH:
        ordered /= 1000
    if ordered[-1] - ordered[0] > 1e9:
        raise InputError(f"{path} spans over 30 years. Check that all its times are in seconds from the same start.")
    return _nanoseconds(ordered - ordered[0])


def _seconds(field: str) -> float | None:
    try:
        return seconds if math.isfinite(seconds := float(field.replace(",", "."))) else None
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(field)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _nanoseconds(seconds: NDArray[np.floating]) -> Offsets:
    return np.rint(seconds * 1e9).astype(np.int64)
