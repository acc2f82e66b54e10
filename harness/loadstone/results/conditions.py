"""Why a performance run that ended cleanly is not valid, and what to change."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.config.units import duration_text, figure, rough_duration
from loadstone.results import figures
from loadstone.results.early_stopping import queries_needed
from loadstone.results.loadgen_logs import DetailLog
from loadstone.results.records import Columns
from loadstone.results.result import Reason
from loadstone.trial import Trial


def performance_reasons(trial: Trial, log: DetailLog, records: Columns, capacity: float | None) -> list[Reason]:
    reasons = list(
        _server(trial, log, records, capacity) if trial.scenario == "Server" else _closed(trial, log, records)
    )
    if not reasons and log.values.get("result_validity") != "VALID":
        message = f"LoadGen found the run invalid: {log.values.get('result_invalid_reason', 'its log has no verdict')}"
        reasons.append(Reason(code="loadgen_invalid", message=message, fix="See mlperf_log_summary.txt."))
    return reasons


def goodput_reasons(trial: Trial, p99_ms: float, records: Columns) -> Iterator[Reason]:
    if trial.latency_bound and p99_ms / 1000 >= trial.latency_bound:
        message = f"p99 latency was {rough_duration(p99_ms / 1000)}, not under {rough_duration(trial.latency_bound)}."
        yield Reason(code="latency_bound", message=message, fix="Add lower loads, or raise sweep.goodput_p99.")
    elif trial.latency_bound and trial.qps and (growth := figures.falling_behind(records, trial.qps)):
        yield Reason(
            code="overloaded",
            message=f"{growth} The bound held only because the point was short.",
            fix="Add lower loads.",
        )


def round_down(value: float) -> float:
    """To two significant digits, for a value that someone will type."""
    return _two_digits(value, 0)


def round_up(value: float) -> float:
    return _two_digits(value, 1)


def _two_digits(value: float, extra: int) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{(math.floor(value / step + 1e-9) + extra) * step:.3g}")


def _closed(trial: Trial, log: DetailLog, records: Columns) -> Iterator[Reason]:
    """Offline and the two stream scenarios, in which the system sets the pace."""
    section = f"scenarios.{trial.scenario}"
    seconds, queries = figures.duration(records) or 1e-9, log.values["result_query_count"]
    if not log.values["result_min_duration_met"]:
        if trial.scenario == "Offline":
            setting = f"expected_qps: {round_up(1.2 * len(records['status']) / seconds):.12g}"
        else:
            setting = f"expected_latency: {duration_text(round_down(seconds / queries))}"
        yield Reason(
            code="too_short",
            message=f"The run lasted {rough_duration(seconds)}, but needs {rough_duration(trial.min_duration)}.",
            fix=f"Set {section}.{setting}.",
        )
    if trial.percentile and not log.values["early_stopping_met"]:
        needed = queries_needed(trial.percentile, 1)
        yield Reason(
            code="too_few_queries",
            message=f"{queries:,} queries ran, but a p{trial.percentile:g} estimate needs {needed:,}.",
            fix=f"Set {section}.min_queries: {needed}.",
        )


def _server(trial: Trial, log: DetailLog, records: Columns, capacity: float | None) -> Iterator[Reason]:
    assert trial.qps and trial.latency_bound and trial.percentile
    queries, slow = log.values["result_query_count"], log.values["result_overlatency_query_count"]
    waits = figures.latencies(records)
    name, bound = f"p{trial.percentile:g}", rough_duration(trial.latency_bound)
    sustained = min(len(waits) / (figures.duration(records) or 1e-9), trial.qps)
    lower_rate = f"scenarios.Server.qps: {round_down(min(sustained, capacity or math.inf) / 2):.12g} (or auto)"

    if not log.values["result_perf_constraints_met"]:
        logged = log.values.get(f"result_{trial.percentile:.2f}_percentile_latency_ns")
        measured = (logged or figures.percentile(np.sort(waits), trial.percentile)) / 1e9
        looser = f"scenarios.Server.latency_bound: {duration_text(round_up(1.25 * max(measured, trial.latency_bound)))}"
        if figures.percentile(np.sort(records["compute"]), trial.percentile) / 1e9 > trial.latency_bound:
            fix = f"The model alone takes longer than the bound, so no rate helps. Set {looser}."
        elif capacity and trial.qps > capacity:
            fix = f"The rate is above the calibrated capacity of {figure(capacity)} a second. Set {lower_rate}."
        else:
            fix = f"Set {lower_rate}, or {looser}."
        yield Reason(
            code="latency_bound",
            message=f"At {figure(trial.qps)} queries a second, {name} latency was {rough_duration(measured)}, over the "
            f"bound of {bound}; {slow:,} of {queries:,} queries missed it.",
            fix=fix,
        )
    elif not log.values["early_stopping_met"]:
        needed = queries_needed(trial.percentile, slow)
        yield Reason(
            code="too_few_queries",
            message=f"{slow:,} of {queries:,} queries missed the bound of {bound}. With that many misses, "
            f"it takes {needed:,} queries to vouch for {name}.",
            fix=f"Set scenarios.Server.min_queries: {2 * needed if slow else needed}"
            + (f", or {lower_rate}." if slow else "."),
        )
    elif capacity and trial.qps > capacity and (growth := _steady_growth(waits)):
        yield Reason(
            code="overloaded",
            message=f"{figure(trial.qps)} queries a second is above the calibrated capacity of {figure(capacity)}, "
            f"and latency grew throughout, from {growth}. The bound held only because the run was short.",
            fix=f"Set {lower_rate}.",
        )


def _steady_growth(waits: NDArray[Any]) -> str | None:
    if len(waits) < 20:
        return None
    quarters = [float(np.median(quarter)) / 1e9 for quarter in np.array_split(waits, 4)]
    if quarters != sorted(quarters) or quarters[-1] < 2 * quarters[0]:
        return None
    return f"{rough_duration(quarters[0])} to {rough_duration(quarters[-1])}"
