"""Judges which changes from a baseline's figures are real, and whether they pass a limit on regression."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NotRequired, TypedDict

from loadstone.analysis.accuracy_changes import judge_accuracy
from loadstone.analysis.estimates import Estimate, Estimates, NoiseSource
from loadstone.analysis.measures import TOKEN_RATE, Measure, Noise, interval
from loadstone.sdk.units import figure

_REAL = ("better", "worse", "within the limit", "regression", "changed")
_UNJUDGED = ("missing", "not in the baseline", "invalid", "cannot be judged")
TOO_NOISY = "too noisy to decide"
_OF_ACCURACY = (NoiseSource.ANSWERS, NoiseSource.PAIRS)
_FEWEST_REPEATS, _MOST_REPEATS = 3, 1000


class Outcome(StrEnum):
    """Says how a comparison stands against its limit."""

    PASSED = "passed"
    WORSE = "worse"
    TOO_NOISY = "too noisy to tell"
    NOT_COMPARABLE = "not comparable"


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
    repeats_needed: NotRequired[int | None]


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
    # In each run, to decide a figure that is too noisy.
    repeats_needed: int | None = None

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
            repeats_needed=self.repeats_needed,
        )


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    # None if there is no limit.
    outcome: Outcome | None
    repeats_needed: int | None
    conclusion: str

    @property
    def passed(self) -> bool:
        return self.outcome in (None, Outcome.PASSED)


def compare_estimates(runs: Mapping[str, Estimates], invalid_runs: Sequence[str], limit: float | None) -> Comparison:
    """Judge each run against the first. `limit` is the most that a figure may get worse, in percent."""
    (_, baseline), *others = runs.items()
    changes = [change for run, estimates in others for change in _changes(run, baseline, estimates, limit)]
    outcome = None if limit is None else _outcome(changes, invalid_runs)
    counts = [change.repeats_needed for change in changes if change.fails and change.repeats_needed]
    repeats = max(counts) if counts and outcome is Outcome.TOO_NOISY else None
    sentences = [_opening(changes, outcome, limit), *_findings(changes, invalid_runs)]
    if repeats and any(change.verdict == TOO_NOISY for change in changes):
        sentences.append(f"About {repeats:,} repeats of each run would decide it.")
    return Comparison(changes, outcome, repeats, " ".join([*sentences, *_advice(changes)]))


def outcome_of(verdict: str) -> Outcome:
    """Say why a figure with this verdict fails a limit."""
    if verdict in ("regression", "changed"):
        return Outcome.WORSE
    return Outcome.TOO_NOISY if verdict in (TOO_NOISY, "cannot be judged") else Outcome.NOT_COMPARABLE


def _outcome(changes: Sequence[Change], invalid_runs: Sequence[str]) -> Outcome:
    found = {outcome_of(change.verdict) for change in changes if change.fails}
    if invalid_runs or all(change.verdict == "not in the baseline" for change in changes):
        found.add(Outcome.NOT_COMPARABLE)
    return next(
        (each for each in (Outcome.WORSE, Outcome.NOT_COMPARABLE, Outcome.TOO_NOISY) if each in found), Outcome.PASSED
    )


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
    if measure.chosen_as:
        return False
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
            noise_source=NoiseSource.PAIRS if judged.paired else NoiseSource.ANSWERS,
            note=judged.note,
        )
    if not old or new is None:
        return change
    change = replace(change, change_percent=100 * (new / old - 1))
    if before.noise is None or after.noise is None:
        lacking = after if before.noise else before
        repeats = None if lacking.noise_source is NoiseSource.BRACKET else _FEWEST_REPEATS
        return replace(change, verdict="cannot be judged", noise_source=lacking.noise_source, repeats_needed=repeats)
    # Where only one side has repeats, the other's noise is the weaker evidence, and so the one to name.
    weaker = after if before.noise_source is NoiseSource.REPEATS else before
    change = replace(change, noise_source=weaker.noise_source)
    judged_speed = _judge_speed(change, new / old, before.noise, after.noise, limit)
    if judged_speed.verdict != TOO_NOISY:
        return judged_speed
    for repeats in range(max(_FEWEST_REPEATS, min(len(before.values), len(after.values)) + 1), _MOST_REPEATS):
        noises = (
            before.noise.with_repeats(len(before.values), repeats),
            after.noise.with_repeats(len(after.values), repeats),
        )
        if _judge_speed(change, new / old, *noises, limit).verdict != TOO_NOISY:
            return replace(judged_speed, repeats_needed=repeats)
    return replace(judged_speed, note="it lies so near the limit that no number of repeats would decide")


def _judge_speed(change: Change, ratio: float, before: Noise, after: Noise, limit: float | None) -> Change:
    def loss_percent(ratio: float) -> float:
        """Say how much worse a ratio is. A latency gets worse by rising, and a throughput by falling."""
        return 100 * (ratio - 1) if change.measure.lower_is_better else 100 * (1 - ratio)

    # The interval is even about the ratio's logarithm, and not about the ratio.
    reach = math.exp(min(20, interval(before, after)))
    least_loss, most_loss = sorted([loss_percent(ratio / reach), loss_percent(ratio * reach)])
    fails = False
    if limit is not None and most_loss > limit:
        fails = True
        verdict = "regression" if least_loss > 0 and loss_percent(ratio) > limit else TOO_NOISY
    elif least_loss > 0:
        # A machine drifts between runs by more than their repeats show, and a gate should not cry wolf over that.
        verdict = "worse" if limit is None else "within the limit"
    elif most_loss < 0:
        verdict = "better"
    elif reach > 1:
        verdict = "within noise"
    else:
        verdict = "same"
    return replace(change, verdict=verdict, fails=fails, noise_percent=100 * (reach - 1))


def _opening(changes: Sequence[Change], outcome: Outcome | None, limit: float | None) -> str:
    """Give the answer in a sentence."""
    measured = [change for change in changes if change.change_percent is not None]
    failing = [change for change in measured if change.fails and outcome_of(change.verdict) is outcome]
    largest = max(failing or measured, key=lambda change: abs(change.change_percent or 0), default=None)
    if outcome is Outcome.PASSED:
        return f"Passed: no figure lost over {limit:g}%."
    if outcome is Outcome.WORSE and not failing:
        return f"Worse: a figure lost over {limit:g}%."
    if not changes:
        return "The runs cannot be compared, since they have no figure in common."
    if outcome is Outcome.NOT_COMPARABLE or largest is None:
        return "The runs cannot be compared."
    assert largest.baseline and largest.value is not None
    moved = (
        f"{largest.measure.name} of {largest.run} is {_rounded(largest.value)} {largest.measure.unit}, against the "
        f"baseline's {_rounded(largest.baseline)} ({largest.change_percent:+.1f}%)"
    )
    if outcome is None:
        return f"{moved}."
    if outcome is Outcome.WORSE:
        return f"Worse: {moved}, which is past the limit of {limit:g}%."
    return f"Too noisy to tell whether the limit of {limit:g}% holds: {moved}."


def _rounded(value: float) -> str:
    return f"{value:.4g}" if 10 <= value < 1000 else figure(value)


def _findings(changes: Sequence[Change], invalid_runs: Sequence[str]) -> Iterator[str]:
    real = sum(change.verdict in _REAL for change in changes)
    if judged := sum(change.verdict not in _UNJUDGED for change in changes):
        yield f"{real} of {judged} comparable figures differ by more than their noise."
    yield from (f"The run {run} is invalid." for run in invalid_runs)
    yield from (f"{change.measure.name} of {change.run}: {change.verdict}." for change in changes if change.fails)
    yield from (f"{change.measure.name} of {change.run}: {change.note}." for change in changes if change.note)


def _advice(changes: Sequence[Change]) -> Iterator[str]:
    if any(change.verdict == "missing" and change.measure.under_load for change in changes):
        yield "Latency under load is compared only at equal rates, so give both runs the same --qps."
    if any(change.noise_source is NoiseSource.BRACKET and change.fails for change in changes):
        yield "A peak needs a failing rate just above it: search with a finer --precision and no --max-qps."
    if any(change.verdict == TOO_NOISY and change.noise_source in _OF_ACCURACY for change in changes):
        yield "Only more samples would decide the accuracy, since repeats give the same answers."
    if any(change.verdict == "cannot be judged" and change.repeats_needed for change in changes):
        yield f"A figure with neither repeats nor records has unknown noise. {_FEWEST_REPEATS} repeats would show it."
    if any(change.noise_source is NoiseSource.ONE_RUN for change in changes):
        yield "A single run shows only its own unsteadiness, and not the noise between runs."
