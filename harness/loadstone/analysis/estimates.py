"""Estimates each figure of a saved run, with its noise, so that runs can be compared."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from statistics import geometric_mean
from typing import TypeAlias

from loadstone.analysis.accuracy_changes import Accuracy, accuracies
from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.measures import (
    Measure,
    Noise,
    bound_names,
    measure_of,
    noise_between,
    noise_within,
    scaled_measure,
    token_measures_of,
)
from loadstone.config.bounds import TOKEN_BOUND_KEYS
from loadstone.rules.scenarios import scenario_named
from loadstone.trial.records import Columns
from loadstone.trial.result import Result, Summary

# Records can be large, so they are asked for only when a figure's noise needs them.
RecordSource: TypeAlias = Callable[[], Columns | None]


class NoiseSource(StrEnum):
    REPEATS = "repeats"
    ONE_RUN = "within one run"
    BRACKET = "the search's bracket"
    ANSWERS = "the number of answers"


@dataclass
class Estimate:
    """Holds what one run shows of one measure."""

    # One for each repeat.
    values: list[float] = field(default_factory=list)
    noise: Noise | None = None
    noise_source: NoiseSource = NoiseSource.REPEATS
    invalid: bool = False
    # Of a sweep's point: nothing was wrong with it but that it broke a bound on tokens.
    broke_bound: bool = False
    accuracy: Accuracy | None = None
    # Of a sweep's point at a set rate: whether it fell behind and, beside its latency, the rate that it answered.
    overloaded: bool = False
    throughput: "tuple[Measure, Estimate] | None" = None

    @property
    def value(self) -> float | None:
        if not self.values:
            return None
        return self.values[0] if len(self.values) == 1 else geometric_mean(self.values)

    def add(self, measure: Measure, value: float | None, result: Result, record_source: RecordSource) -> None:
        scenario = scenario_named(result.scenario)
        # A sweep goes past its bounds and the knee on purpose, and its figures there are truly measured.
        if scenario.paced and _broke_only_token_bounds(result):
            self.broke_bound = True
        elif not result.valid and not (scenario.paced and is_past_knee(result)):
            self.invalid = True
        if not value:
            return
        self.values.append(value)
        if len(self.values) > 1:
            self.noise = noise_between(self.values)
            self.noise_source = NoiseSource.REPEATS
        elif records := record_source():
            self.noise = noise_within(measure, records, per_query=scenario.grouped)
            self.noise_source = NoiseSource.ONE_RUN


Estimates: TypeAlias = dict[Measure, Estimate]


def estimates_of(summary: Summary, record_sources: Sequence[RecordSource]) -> Estimates:
    """Estimate all of a run's figures. Each of its results has a source of records, in the same order."""
    tuned_for = scenario_named(summary.answer.get("scenario", ""))
    if summary.command == "search" or tuned_for.chosen_load:
        return _peak(summary)
    estimates: Estimates = {}
    for result, record_source in zip(summary.results, record_sources, strict=True):
        # An audit's runs are not repeats, and neither are the settings that a tuning rejected.
        if result.purpose or (summary.command == "tune" and not _has_best_engine(result, summary)):
            continue
        if result.mode == "accuracy":
            estimates |= _accuracies(result)
            continue
        nodes = len(result.nodes) if summary.command == "scale" else None
        _add_speeds(estimates, result, cache(record_source), nodes)
    return estimates


def _add_speeds(estimates: Estimates, result: Result, record_source: RecordSource, nodes: int | None) -> None:
    qps = result.settings.get("qps") if scenario_named(result.scenario).paced else None

    def add(measure: Measure, value: float | None) -> Estimate:
        if nodes is not None:
            measure = scaled_measure(measure, nodes)
        estimate = estimates.setdefault(measure, Estimate())
        estimate.add(measure, value, result, record_source)
        estimate.overloaded |= bool(qps) and is_past_knee(result)
        return estimate

    main = add(*measure_of(result))
    if qps:
        if main.throughput is None:
            main.throughput = Measure(f"Throughput at {qps:g} queries/s", "samples/s"), Estimate()
        rate_measure, rate = main.throughput
        rate.add(rate_measure, result.throughput, result, record_source)
    for measure, value in token_measures_of(result).items():
        add(measure, value)


def _broke_only_token_bounds(result: Result) -> bool:
    return bool(result.reasons) and all(reason.code in TOKEN_BOUND_KEYS for reason in result.reasons)


def _accuracies(result: Result) -> Estimates:
    if not result.accuracy:
        return {Measure(f"{result.scenario} accuracy", "%"): Estimate(invalid=True)}
    return {
        Measure(f"{result.scenario} {accuracy.metric}", accuracy.unit): Estimate(
            [accuracy.score], invalid=not result.valid, accuracy=accuracy
        )
        for accuracy in accuracies(result)
    }


def _peak(summary: Summary) -> Estimates:
    """Estimate the peak, which lies in its stated interval, or else between a passing rate and a failing one."""
    answer = summary.answer
    peak = answer.get("peak_qps") or answer.get("best_qps")
    low, high = answer.get("peak_interval_qps") or (peak, answer.get("lowest_failing_qps"))
    # Its logarithm is taken to be uniform over that range. With no upper end, the noise is unknown.
    noise = Noise(math.log(high / low) ** 2 / 12, 60) if low and high else None
    bounds = saved_bounds(summary.results[-1]) if summary.results else ()
    limits = " and ".join(f"{name} in {bound.limit * 1000:g} ms" for bound, name in bound_names(bounds).items())
    measure = Measure(f"Peak rate with {limits}" if limits else "Peak rate", "samples/s")
    return {measure: Estimate([peak] if peak else [], noise, NoiseSource.BRACKET, invalid=not peak)}


def _has_best_engine(result: Result, summary: Summary) -> bool:
    best = summary.answer.get("engine", {})
    return all(result.settings["engine"].get(key, value) == value for key, value in best.items())
