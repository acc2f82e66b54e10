"""Reads and writes the values that people give with units or in shorthand."""

import math
import re
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

_SECONDS_PER_UNIT = {
    "ns": 1e-9,
    "us": 1e-6,
    "\u03bcs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "sec": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
}
_TIME = re.compile(r"([-+]?[\d_]*\.?[\d_]+(?:e[-+]?\d+)?)\s*([^\W\d]*)")
_LONGEST_SECONDS = 30 * 24 * 3600
_BYTES_PER_PREFIX = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def parse_duration(value: Any) -> float:
    """Returns the seconds in text such as `130ms` or `2 s`."""
    match = _TIME.fullmatch(str(value).strip().casefold())
    if not match or (match[2] and match[2] not in _SECONDS_PER_UNIT):
        raise ValueError(f"{value!r} is not a time. Write a number and a unit: 500us, 130ms, 10s, 5min or 1h.")
    number = float(match[1])
    if not match[2] and number != 0:
        raise ValueError(f"{value!r} has no unit. Write {match[1]}ms or {match[1]}s, whichever you mean.")
    seconds = number * _SECONDS_PER_UNIT.get(match[2], 1)
    if not 0 <= seconds <= _LONGEST_SECONDS:
        raise ValueError(f"{value!r} is out of range. Give a time from 0s to 720h.")
    return seconds


def duration_text(seconds: float) -> str:
    """Writes a time for a config, so that it reads back as the same time."""
    return f"{seconds * 1000:.12g}ms" if 0 < seconds < 1 else f"{seconds:.12g}s"


def rough_duration(seconds: float) -> str:
    """Writes a time for a message, to about three digits."""
    if seconds < 0.9995:
        return f"{figure(seconds * 1000)} ms"
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{figure(seconds / 3600)} h"


def figure(number: float) -> str:
    """Writes a number with three significant digits, or all its whole ones, and never with an exponent."""
    if not 0 < abs(number) < 100:
        return f"{number:,.0f}"
    text = f"{number:.{2 - math.floor(math.log10(abs(number)))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def byte_size(count: float) -> str:
    return f"{figure(count / 1e9)} GB" if count >= 1e9 else f"{figure(count / 1e6)} MB"


def read_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number. Write a number.")
    # YAML 1.1 leaves `1e3` as text.
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _parse_bytes(value: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmg]i?)?b", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size. Write a number and a unit: 512KiB, 64MiB or 1GB.")
    return round(float(match[1]) * _BYTES_PER_PREFIX[match[2] or ""])


def _bytes_text(count: int) -> str:
    return f"{count}B" if count % (1 << 20) else f"{count >> 20}MiB"


def _percent(value: Any) -> Any:
    return read_number(value.lower().strip("p% ") if isinstance(value, str) else value)


def _percentile(value: float) -> float:
    if not 50 <= value < 100:
        remedy = f"Write {value * 100:g}." if 0.5 <= value < 1 else "Write 90, 99 or 99.9, say."
        raise ValueError(f"{value:g} is not a percentile from 50 to under 100. {remedy}")
    return value


def _above_zero(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("this time cannot be zero. Give a longer one, such as 100ms.")
    return seconds


def none_for_auto(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == "auto" else value


_T = TypeVar("_T")

# Held in seconds.
Duration: TypeAlias = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(duration_text)]
PositiveDuration: TypeAlias = Annotated[Duration, AfterValidator(_above_zero)]
Count: TypeAlias = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(read_number)]
ByteCount: TypeAlias = Annotated[int, Field(ge=1), BeforeValidator(_parse_bytes), PlainSerializer(_bytes_text)]
# A time for each of some batch sizes.
LatencyTable: TypeAlias = dict[Count, Duration]
Rate: TypeAlias = Annotated[float, Field(gt=0, le=10**9), BeforeValidator(read_number)]
RateOrZero: TypeAlias = Annotated[float, Field(ge=0, le=10**9), BeforeValidator(read_number)]
Percent: TypeAlias = Annotated[float, Field(ge=0, le=100), BeforeValidator(_percent)]
Percentile: TypeAlias = Annotated[float, BeforeValidator(_percent), AfterValidator(_percentile)]
# `auto` is held as None.
Auto: TypeAlias = Annotated[_T | None, BeforeValidator(none_for_auto)]
