"""Defines a plain table, and puts numbers and results into words for its cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loadstone.sdk.units import figure
from loadstone.trial.result import Result

# Cells that say one of these are shown in red.
FAILING_WORDS = ("INVALID", "failed", "regression")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class ReportTable:
    title: str
    # The headings of the columns of text, then of those of numbers.
    labels: Sequence[str]
    numbers: Sequence[str]
    rows: list[list[str]]
    note: str = ""
    # Too minor for the terminal.
    page_only: bool = False


def printable(text: str) -> str:
    """Put a space for each line break, and for each character that XML cannot hold."""
    return _UNPRINTABLE.sub(" ", text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def cell(value: float | None, unit: str = "", *, divisor: float = 1) -> str:
    return "-" if value is None else figure(value / divisor) + unit


def cells(values: Mapping[str, float | None] | None, names: Sequence[str]) -> list[str]:
    return [cell((values or {}).get(name)) for name in names]


def verdict_of(result: Result) -> str:
    return "valid" if result.valid else "INVALID"


def headline(result: Result) -> str:
    if result.accuracy:
        metrics = {name: value for name, value in result.accuracy.items() if name != "coverage" or value < 100}
        return (
            ", ".join(f"{name} {value:{',.0f' if value >= 1e5 else '.5g'}}" for name, value in metrics.items())
            or "all answered; no metric"
        )
    if result.score is None:
        return ""
    percentile = ""
    if result.score.unit == "ms":
        percentile = f"p{result.settings['percentile']:g} {'estimate ' if 'estimate' in result.score.name else ''}"
    parts = [f"{percentile}{figure(result.score.value)} {result.score.unit}"]
    if result.items:
        parts.append(f"{figure(result.items.per_second)} items/s")
    if result.audio_seconds_per_second:
        parts.append(f"{figure(result.audio_seconds_per_second)} s of audio/s")
    if result.tokens and result.tokens.output_per_second and result.score.unit != "tokens/s":
        parts.append(f"{figure(result.tokens.output_per_second)} tokens/s")
    return ", ".join(parts)


def title_of(result: Result, *, brief: bool = False) -> str:
    """Name a result by its load or its scenario. A brief title leaves out the usual mode, performance."""
    if result.stages:
        return "Stages"
    if concurrency := result.settings.get("concurrency"):
        return f"Concurrency {concurrency}"
    if result.requested_qps:
        return f"{figure(result.requested_qps)} a second"
    kind = result.purpose or result.mode
    if brief and kind == "performance":
        return result.scenario
    return f"{result.scenario} {kind}"
