"""Judges which changes from a baseline's figures are real, and whether they pass a limit on regression."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from loadstone.analysis.accuracy_changes import judge_accuracy
from loadstone.analysis.estimates import Estimate, Estimates, NoiseSource
from loadstone.analysis.measures import TOKEN_RATE, Measure, Noise, interval

_REAL = ("better", "worse", "regression", "changed")
_UNJUDGED = ("missing", "not in the baseline", "invalid", "cannot be judged")


class SavedChange(TypedDict):
    """Holds one of the `changes` in a comparison's summary."""

    run: str
    name: str
    unit: str
    baseline: float | None
    value: float | None
    change_percent: float | None
    noise_percent: float | None
    noise_from: str | None
    note: str | None
    fails: bool
    verdict: str


@dataclass(frozen=True)
class Change:
    """Says how one figure of one run stands against the baseline's."""

    run: str
    measure: Measure
    baseline: float | None
    value: float | None
    verdict: str
    fails: bool
    change_percent: float | None = None
    noise_percent: float | None = None
    noise_source: NoiseSource | None = None
    note: str | None = None

    def saved(self) -> SavedChange:
        return SavedChange(
            run=self.run,
            name=self.measure.name,
            unit=self.measure.unit,
            baseline=self.baseline,
            value=self.value,
            change_percent=self.change_percent,
            noise_percent=self.noise_percent,
            noise_from=self.noise_source.value if self.noise_source else None,
            note=self.note,
            fails=self.fails,
            verdict=self.verdict,
        )


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    passed: bool
    conclusion: str


def compare_estimates(runs: Mapping[str, Estimates], invalid_runs: Sequence[str], limit: float | None) -> Comparison:
    """Judge each run against the first. `limit` is the most that a figure may get worse, in percent."""
    (_, baseline), *others = runs.items()
    changes = [change for run, estimates in others for change in _changes(run, baseline, estimates, limit)]
    clean = bool(changes) and not invalid_runs and not any(change.fails for change in changes)
    sentences = list(_findings(changes, invalid_runs))
    if limit is not None and clean:
        sentences.append(f"None is worse by over {limit:g}%.")
    sentences += _advice(changes)
    return Comparison(changes, limit is None or clean, " ".join(sentences))


def _changes(run: str, baseline: Estimates, estimates: Estimates, limit: float | None) -> Iterator[Change]:
    for measure in baseline | estimates:
        before, after = baseline.get(measure), estimates.get(measure)
        if before and after and before.overloaded and before.throughput and after.throughput:
            # Its latency climbs for as long as the point lasts, so the limit applies to the answered rate.
            rate_measure, rate_before = before.throughput
            _, rate_after = after.throughput
            yield _change(run, measure, before, after, None)
            yield _change(run, rate_measure, rate_before, rate_after, limit)
        elif before and _follows_the_load(measure, before):
            yield _change(run, measure, before, after, None)
        else:
            yield _change(run, measure, before, after, limit)


def _follows_the_load(measure: Measure, baseline: Estimate) -> bool:
    """Tell whether the load, and not the server, set a language model's figure. No limit applies to such a one."""
    if baseline.overloaded:
        return measure.figure == "ttft"
    return measure.under_load and measure.unit == TOKEN_RATE


def _change(run: str, measure: Measure, before: Estimate | None, after: Estimate | None, limit: float | None) -> Change:
    old = before.value if before else None
    new = after.value if after else None
    # A figure that cannot be judged fails any limit.
    change = Change(run, measure, old, new, verdict="invalid", fails=limit is not None)
    if before is None:
        # Something new takes nothing away.
        return replace(change, verdict="not in the baseline", fails=False)
    if after is None:
        return replace(change, verdict="missing")
    if before.invalid or after.invalid or (after.broke_bound and not before.broke_bound):
        return change
    if before.accuracy and after.accuracy:
        judged = judge_accuracy(before.accuracy, after.accuracy, limit)
        return replace(
            change,
            verdict=judged.verdict,
            fails=judged.fails,
            change_percent=judged.change_percent,
            noise_percent=judged.noise_percent,
            noise_source=NoiseSource.ANSWERS,
            note=judged.note,
        )
    if not old or new is None:
        return change
    change = replace(change, change_percent=100 * (new / old - 1))
    if before.noise is None or after.noise is None:
        lacking = after if before.noise else before
        return replace(change, verdict="cannot be judged", noise_source=lacking.noise_source)
    # Where only one side has repeats, the other's noise is the weaker evidence, and so the one to name.
    weaker = after if before.noise_source is NoiseSource.REPEATS else before
    return _judge_speed(replace(change, noise_source=weaker.noise_source), new / old, before.noise, after.noise, limit)


def _judge_speed(change: Change, ratio: float, before: Noise, after: Noise, limit: float | None) -> Change:
    def loss_percent(ratio: float) -> float:
        """Say how much worse a ratio is. A latency gets worse by rising, and a throughput by falling."""
        return 100 * (ratio - 1) if change.measure.percentile else 100 * (1 - ratio)

    # The interval is even about the ratio's logarithm, and not about the ratio.
    reach = math.exp(min(20, interval(before, after)))
    least_loss, most_loss = sorted([loss_percent(ratio / reach), loss_percent(ratio * reach)])
    fails = False
    if limit is not None and most_loss > limit:
        fails = True
        verdict = "regression" if least_loss > 0 and loss_percent(ratio) > limit else "too noisy to decide"
    elif least_loss > 0:
        verdict = "worse"
    elif most_loss < 0:
        verdict = "better"
    elif reach > 1:
        verdict = "within noise"
    else:
        verdict = "same"
    return replace(change, verdict=verdict, fails=fails, noise_percent=100 * (reach - 1))


def _findings(changes: Sequence[Change], invalid_runs: Sequence[str]) -> Iterator[str]:
    real = sum(change.verdict in _REAL for change in changes)
    judged = sum(change.verdict not in _UNJUDGED for change in changes)
    yield f"{real} of {judged} comparable figures differ by more than their noise."
    yield from (f"The run {run} is invalid." for run in invalid_runs)
    yield from (f"{change.measure.name} of {change.run}: {change.verdict}." for change in changes if change.fails)
    yield from (f"{change.measure.name} of {change.run}: {change.note}." for change in changes if change.note)


def _advice(changes: Sequence[Change]) -> Iterator[str]:
    if any(change.verdict == "missing" and change.measure.under_load for change in changes):
        yield "Latency under load is compared only at equal rates, so give both runs the same --qps."
    if any(change.noise_source is NoiseSource.BRACKET and change.fails for change in changes):
        yield "A peak needs a failing rate just above it: search with a finer --precision and no --max-qps."
    if any(change.noise_source is NoiseSource.ONE_RUN for change in changes):
        yield "A single run shows only its own unsteadiness, and not the noise between runs."
