"""A plain table, and the words for a result in one."""

from collections.abc import Sequence
from dataclasses import dataclass

from loadstone.sdk.units import figure
from loadstone.trial.result import Result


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


def cell(value: float | None, unit: str = "") -> str:
    return "-" if value is None else figure(value) + unit


def headline(result: Result) -> str:
    if result.accuracy:
        metrics = {name: value for name, value in result.accuracy.items() if name != "coverage" or value < 100}
        return ", ".join(f"{name} {value:.5g}" for name, value in metrics.items()) or "all answered; no metric"
    if result.score is None:
        return ""
    percentile = f"p{result.settings['percentile']:g} estimate " if result.score.unit == "ms" else ""
    items = f", {figure(result.items.per_second)} items/s" if result.items else ""
    return f"{percentile}{figure(result.score.value)} {result.score.unit}{items}"


def title_of(result: Result) -> str:
    if concurrency := result.settings.get("concurrency"):
        return f"Concurrency {concurrency}"
    return (
        f"{figure(result.requested_qps)} a second"
        if result.requested_qps
        else f"{result.scenario} {result.purpose or result.mode}"
    )
