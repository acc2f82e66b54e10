"""Judges a trial whose rate changes along the way: each stage's figures, and how soon a spike is got over."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.analysis.backlog import find_drain
from loadstone.analysis.bounds import bounds_text, broken_bounds, shares_of_limit
from loadstone.analysis.conditions import falling_behind
from loadstone.analysis.tokens import TokenFigures
from loadstone.sdk.units import figure
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Reason, StageResult
from loadstone.trial.spec import Trial

# Fewer good requests than this at the end do not show that latency stays down.
_FEWEST_RECOVERED = 10


def stage_results(trial: Trial, records: Columns) -> list[StageResult]:
    done = np.sort(records["done"][records["status"] == Status.OK]) / 1e9
    results = []
    for stage, start, own in zip(trial.stages, _starts(trial), _by_stage(trial, records), strict=True):
        counts = figures.counts(own)
        tokens = TokenFigures(own, trial.generation) if trial.generation and counts.ok else None
        results.append(
            StageResult(
                start_s=start,
                duration_s=stage.duration,
                qps=stage.qps,
                to_qps=stage.to_qps,
                counts=counts,
                throughput=np.ptp(np.searchsorted(done, [start, start + stage.duration])) / stage.duration,
                latency_ms=figures.latency_ms(figures.latencies(own)),
                ttft_ms=figures.latency_ms(tokens.ttft()) if tokens else None,
                tpot_ms=figures.latency_ms(tokens.tpot()) if tokens else None,
                within_bounds=not (counts.failed or broken_bounds(trial.bounds, own)) if counts.issued else None,
            )
        )
    return results


def heaviest_stage(stages: Sequence[StageResult]) -> StageResult:
    """Pick the stage with the highest mean rate. Of equal ones it is the longest, and then the last."""

    def weight(stage: StageResult) -> tuple[float, float]:
        return stage.qps + (stage.qps if stage.to_qps is None else stage.to_qps), stage.duration_s

    return max(reversed(stages), key=weight)


def recovery_seconds(trial: Trial, records: Columns, stages: Sequence[StageResult]) -> float | None:
    """Give the time from the end of the heaviest stage to when the last request was due that the spike made late."""
    heaviest = heaviest_stage(stages)
    answered = records["status"] == Status.OK
    missed = ~answered
    missed[answered] = shares_of_limit(trial.bounds, records) > 1
    end = heaviest.start_s + heaviest.duration_s
    since = records["scheduled"] / 1e9 - end
    after = since > -1e-9
    late = count_before_recovery(missed[after], 1 - trial.bounds[0].percentile / 100)
    if late is None:
        return None
    if late:
        return max(0.0, float(since[after][late - 1]))
    if stages[stages.index(heaviest) + 1].counts.issued:
        return 0.0
    # In a pause no request shows the recovery, so it lasts until the spike's last late answer.
    return max(0.0, float(records["done"][missed & ~after].max(initial=0)) / 1e9 - end)


def count_before_recovery(missed: NDArray[Any], allowed_share: float) -> int | None:
    """Count the requests before the point from which few enough miss. Give None if there is no such point."""
    misses = np.append(0, np.cumsum(missed))
    counts = np.arange(len(misses))
    # While a backlog clears nearly all miss, and afterwards nearly none, so it ends where the misses lead by most.
    cleared = int(np.argmax(misses - counts / 2))
    left = len(missed) - counts
    holds = (misses[-1] - misses <= allowed_share * left + 1e-9) & (left >= _FEWEST_RECOVERED)
    if holds[cleared]:
        return cleared
    # Where misses go on, some quiet stretch comes by chance, so a later point must have more after it.
    later = np.flatnonzero(holds & (counts > cleared) & (left >= 1 / allowed_share))
    return int(later[0]) if len(later) else None


def stage_reasons(
    trial: Trial, records: Columns, stages: Sequence[StageResult], recovery: float | None
) -> Iterator[Reason]:
    """Judge how the trial ends. A stage before that may break the bounds, since a spike is meant to."""
    last = max(number for number, stage in enumerate(stages) if stage.counts.issued)
    ending, qps = _by_stage(trial, records)[last], trial.stages[last].mean_qps
    bounds = bounds_text(trial.bounds)
    if heaviest_stage(stages) is stages[last]:
        for bound in broken_bounds(trial.bounds, ending):
            message = f"The last stage, at {figure(qps)} requests a second, did not keep {bound}."
            yield Reason(code=bound.key, message=message, fix="Lower its rate, or add a lighter stage to recover in.")
            return
    elif recovery is None:
        message = f"After the heaviest stage, it was not seen to get back to {bounds} and stay there."
        yield Reason(code="not_recovered", message=message, fix="Make the last stage longer or lighter.")
        return
    if (drain := find_drain(replace(trial, qps=qps), ending)) and drain.rate < qps:
        yield Reason(code="overloaded", message=falling_behind(qps, drain), fix="Lower the last stage's rate.")


def _starts(trial: Trial) -> list[float]:
    return [0.0, *accumulate(stage.duration for stage in trial.stages[:-1])]


def _by_stage(trial: Trial, records: Columns) -> list[Columns]:
    cuts = np.searchsorted(records["scheduled"], np.rint(np.array(_starts(trial)) * 1e9)).tolist()
    edges = pairwise([*cuts, None])
    return [{name: column[first:stop] for name, column in records.items()} for first, stop in edges]
