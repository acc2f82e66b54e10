"""Judges the difference between two accuracy scores, by the metric's direction and the number of answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.metric import Direction
from loadstone.trial.result import Result

# The built-in metrics that are the share of answers that are right.
_COUNTED = ("match", "agreement", "top1", "top5", "exact_match")
# For results that do not say which way these go.
_BUILT_IN: dict[str, Direction] = {"log_loss": "lower", **dict.fromkeys((*_COUNTED, "f1", "auc"), "higher")}
_UNITS = {"log_loss": "nats", "gen_len": "characters", "tokens_per_sample": "tokens"}
# These are taken over a sample's items.
_BY_ITEM = ("auc", "log_loss")
# The normal quantile of a two-sided 95% interval.
_NORMAL = 1.96


@dataclass(frozen=True)
class Accuracy:
    metric: str
    score: float
    answers: int
    better: Direction | None
    # Each sample's own score, if the data set gave them, and that data set's fingerprint.
    by_sample: Sequence[float] = ()
    dataset: str | None = None

    @property
    def unit(self) -> str:
        return _UNITS.get(self.metric, "%")


@dataclass(frozen=True)
class AccuracyChange:
    verdict: str
    fails: bool
    # Both in percent of the baseline, so None if that is 0.
    change_percent: float | None
    noise_percent: float | None
    note: str | None
    paired: bool = False


def accuracies(result: Result, by_sample: Mapping[str, Sequence[float]]) -> list[Accuracy]:
    samples = result.counts.ok if result.counts else 0
    items = result.items.total if result.items else samples
    return [
        Accuracy(
            metric,
            score,
            items if metric in _BY_ITEM else samples,
            result.accuracy_better.get(metric),
            by_sample.get(metric, ()),
            result.fingerprints.get("dataset"),
        )
        for metric, score in (result.accuracy or {}).items()
        if metric != "coverage"
    ]


def judge_accuracy(before: Accuracy, after: Accuracy, limit: float | None) -> AccuracyChange:
    """Judge the change in a score. The limit applies to the measured change, so equal scores always pass."""
    difference = after.score - before.score
    changes = _changes_by_sample(before, after)
    paired = changes is not None
    noise = _noise(before, after) if changes is None else _paired_noise(changes)
    better = _direction(before, after)
    note = _tally(before, after) if changes is None else _paired_tally(changes, better)
    percent = noise_percent = None
    if before.score:
        percent = 100 * difference / abs(before.score)
        noise_percent = 100 * noise / abs(before.score)
    if not difference:
        return AccuracyChange("same", False, 0.0, noise_percent or 0.0, note if paired else None, paired)
    real = abs(difference) > noise
    gained = better == ("higher" if difference > 0 else "lower")
    moved = math.inf if percent is None else abs(percent)
    fails = limit is not None and not gained and moved > limit and not math.isclose(moved, limit)
    if not real:
        verdict = "too noisy to decide" if fails else "within noise"
    elif not better:
        verdict = "changed"
    elif gained:
        verdict = "better"
    else:
        verdict = "regression" if fails else "worse"
    if not better:
        note = "which way is better is unknown; a data set says so with a Metric"
    return AccuracyChange(verdict, fails, percent, noise_percent, note, paired)


def _changes_by_sample(before: Accuracy, after: Accuracy) -> NDArray[Any] | None:
    same_samples = before.dataset == after.dataset and len(before.by_sample) == len(after.by_sample) > 0
    return np.subtract(after.by_sample, before.by_sample) if same_samples else None


def _paired_noise(changes: NDArray[Any]) -> float:
    """Take each change to have been as likely the other way. Of right and wrong answers, that is McNemar's test."""
    moved = np.abs(changes[changes != 0])
    continuity = moved.mean() if len(moved) else 0
    return float(_NORMAL * math.sqrt(np.square(moved).sum()) + continuity) / len(changes)


def _paired_tally(changes: NDArray[Any], better: Direction | None) -> str | None:
    gains = -changes if better == "lower" else changes
    if not gains.any():
        return None
    return f"of {len(gains):,} answers, {int((gains < 0).sum()):,} lost and {int((gains > 0).sum()):,} gained"


def direction_of(metric: str, stated: Direction | None) -> Direction | None:
    return stated or _BUILT_IN.get(metric)


def _direction(before: Accuracy, after: Accuracy) -> Direction | None:
    stated = {accuracy.better for accuracy in (before, after) if accuracy.better}
    if len(stated) > 1:
        return None
    return stated.pop() if stated else _BUILT_IN.get(before.metric)


def _noise(before: Accuracy, after: Accuracy) -> float:
    """Give the reach of a 95% interval for the difference, in the metric's own unit."""
    counts = max(1, before.answers), max(1, after.answers)
    weight = 1 / counts[0] + 1 / counts[1]
    pooled = (before.score * counts[0] + after.score * counts[1]) / sum(counts)
    if before.unit == "%" and all(0 <= accuracy.score <= 100 for accuracy in (before, after)):
        # A test of two proportions with Yates's correction. No mean of scores from 0 to 100 scatters more.
        return _NORMAL * math.sqrt(max(0, pooled * (100 - pooled)) * weight) + 50 * weight
    # With no upper end to go by, each answer's score is taken to scatter by as much as their mean.
    return _NORMAL * abs(pooled) * math.sqrt(weight)


def _tally(before: Accuracy, after: Accuracy) -> str | None:
    count = abs(after.score - before.score) * before.answers / 100
    whole = round(count)
    if before.metric not in _COUNTED or before.answers != after.answers or not math.isclose(count, whole, rel_tol=1e-6):
        return None
    if whole == 1:
        return f"on balance, one answer of {before.answers:,} differs"
    return f"on balance, {whole:,} answers of {before.answers:,} differ"
