"""Estimates each figure of a saved run, with its noise, so that runs can be compared."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from statistics import geometric_mean
from typing import TypeAlias

from loadstone.analysis.accuracy_changes import Accuracy, accuracies
from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.chosen_figures import figure_at
from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.measures import (
    SCORE,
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
    PAIRS = "the samples that changed"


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


@dataclass(frozen=True)
class Sources:
    """Reads what lies beside one result. Either gives nothing if its file is not there."""

    records: RecordSource
    sample_scores: Callable[[], Mapping[str, Sequence[float]]] = dict


def estimates_of(summary: Summary, sources: Sequence[Sources], chosen: Sequence[str] = ()) -> Estimates:
    """Estimate a run's usual figures, or else the chosen ones. Each of its results has sources, in the same order."""
    searched = summary.command == "search" or scenario_named(summary.answer.get("scenario", "")).chosen_load
    estimates = _peak(summary, chosen) if searched and (not chosen or SCORE in chosen) else {}
    for result, source in zip(summary.results, sources, strict=True):
        # An audit's runs are not repeats, and neither are the settings that a tuning rejected.
        if result.purpose or (summary.command == "tune" and not _has_best_engine(result, summary)):
            continue
        if result.mode == "accuracy":
            estimates |= _accuracies(result, source, chosen)
        elif not searched:
            nodes = len(result.nodes) if summary.command == "scale" else None
            _add_speeds(estimates, result, cache(source.records), nodes, chosen)
    return estimates


def _add_speeds(
    estimates: Estimates, result: Result, record_source: RecordSource, nodes: int | None, chosen: Sequence[str]
) -> None:
    qps = result.settings.get("qps") if scenario_named(result.scenario).paced else None

    def add(measure: Measure, value: float | None) -> Estimate:
        if nodes is not None:
            measure = scaled_measure(measure, nodes)
        estimate = estimates.setdefault(measure, Estimate())
        estimate.add(measure, value, result, record_source)
        estimate.overloaded |= bool(qps) and is_past_knee(result)
        return estimate

    if not chosen or SCORE in chosen:
        measure, value = measure_of(result)
        if nodes is not None and scenario_named(result.scenario).chosen_load:
            # Its rate was searched for, and so is the figure.
            measure, value = Measure("Peak rate", "samples/s"), result.settings.get("qps")
        main = add(replace(measure, chosen_as=SCORE if chosen else None), value)
        if qps:
            if main.throughput is None:
                main.throughput = Measure(f"Throughput at {qps:g} queries/s", "samples/s"), Estimate()
            rate_measure, rate = main.throughput
            rate.add(rate_measure, result.throughput, result, record_source)
    others = filter(None, (figure_at(result, path) for path in chosen)) if chosen else token_measures_of(result).items()
    for measure, value in others:
        add(measure, value)


def _broke_only_token_bounds(result: Result) -> bool:
    return bool(result.reasons) and all(reason.code in TOKEN_BOUND_KEYS for reason in result.reasons)


def _accuracies(result: Result, source: Sources, chosen: Sequence[str]) -> Estimates:
    if not result.accuracy:
        # Someone else's logs may come without their scores.
        return {} if result.valid else {Measure(f"{result.scenario} accuracy", "%"): Estimate(invalid=True)}
    estimates = {}
    for accuracy in accuracies(result, source.sample_scores()):
        chosen_as = next((name for name in chosen if name.removeprefix("accuracy.") == accuracy.metric), None)
        if chosen_as or not chosen:
            measure = Measure(f"{result.scenario} {accuracy.metric}", accuracy.unit, chosen_as=chosen_as)
            estimates[measure] = Estimate([accuracy.score], invalid=not result.valid, accuracy=accuracy)
    return estimates


def _peak(summary: Summary, chosen: Sequence[str]) -> Estimates:
    """Estimate the peak, which lies in its stated interval, or else between a passing rate and a failing one."""
    answer = summary.answer
    peak = answer.get("peak_qps") or answer.get("best_qps")
    low, high = answer.get("peak_interval_qps") or (peak, answer.get("lowest_failing_qps"))
    # Its logarithm is taken to be uniform over that range. With no upper end, the noise is unknown.
    noise = Noise(math.log(high / low) ** 2 / 12, 60) if low and high else None
    peaks, source = answer.get("peaks_qps") or ([peak] if peak else []), NoiseSource.BRACKET
    if noise and len(peaks) > 1:
        # Searches step through the same rates, so they may agree by more than their intervals allow.
        of_brackets = Noise(noise.variance / len(peaks), noise.freedom)
        noise, source = max(noise_between(peaks), of_brackets, key=lambda each: each.variance), NoiseSource.REPEATS
    bounds = next(filter(None, map(saved_bounds, reversed(summary.results))), ())
    limits = " and ".join(f"{name} in {bound.limit * 1000:g} ms" for bound, name in bound_names(bounds).items())
    name = f"Peak rate with {limits}" if limits else "Peak rate"
    return {Measure(name, "samples/s", chosen_as=SCORE if chosen else None): Estimate(peaks, noise, source, not peak)}


def _has_best_engine(result: Result, summary: Summary) -> bool:
    best = summary.answer.get("engine", {})
    return all(result.settings["engine"].get(key, value) == value for key, value in best.items())
