"""Short trials that warm the target up and measure what LoadGen must be told in advance."""

import math
import shutil
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.config.units import duration_text, figure, rough_duration
from loadstone.results import figures
from loadstone.results.conditions import round_down, round_up
from loadstone.results.early_stopping import slow_allowed
from loadstone.results.folder import ResultFolder
from loadstone.results.records import Columns
from loadstone.results.result import Reason
from loadstone.results.verdict import Expectations
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Job, Outcome, Runner
from loadstone.trial import Trial

_MOST_SAMPLES = 200_000
_MOST_HALVINGS = 6
_FEWEST_PROBE_QUERIES = 16


@dataclass(frozen=True)
class Calibration:
    # Queries a second in the stream scenarios; in the others, the most samples a second.
    rate: float
    # Server's rate, when it was left to us.
    qps: float | None = None
    # Set when no Server rate can meet the bound.
    hopeless: Reason | None = None


class Calibrator:
    def __init__(self, runner: Runner, results: ResultFolder, progress: Progress) -> None:
        self._runner = runner
        self._results = results
        self._progress = progress
        self._warm: object = None

    def warm_up(self, trial: Trial) -> None:
        """Give each new instance a batch or two, so that nothing timed pays for first use."""
        if self._warm != trial.target:
            self._run(_burst(trial, 2 * trial.target.width), "warm-up", keep=False)
            self._warm = trial.target

    def measure(self, trial: Trial) -> float:
        """The rate at which the target answers when it sets the pace, from ever longer trials."""
        self.warm_up(trial)
        wanted = _calibration_seconds(trial)
        streamed = trial.scenario in ("SingleStream", "MultiStream")
        count = 2 if streamed else max(2, trial.target.width)
        most = max(count, _MOST_SAMPLES // trial.samples_per_query)
        while True:
            probe = (
                replace(trial, mode="performance", min_duration=0, min_queries=count)
                if streamed
                else _burst(trial, count)
            )
            seconds = self._run(probe, "calibration").result.duration_s or 1e-9
            if seconds >= 0.6 * wanted or count >= most:
                return count / seconds
            count = min(most, 50 * count, math.ceil(count * wanted / seconds))

    def find_rate(self, trial: Trial, capacity: float) -> Calibration:
        """Halve from half the capacity until a short probe passes."""
        assert trial.latency_bound and trial.percentile
        qps = round_down(capacity / 2)
        for halvings in range(_MOST_HALVINGS + 1):
            outcome = self._run(_rate_probe(trial, qps), "probe")
            waits = figures.latencies(outcome.records) / 1e9
            lag = ((outcome.result.breakdown_ms or {}).get("issue_lag") or 0) / 1000
            # Half of what the full run may miss, because a probe is too short to see the whole tail.
            planned = max(trial.min_queries, round(qps * trial.min_duration))
            allowed = max(0, slow_allowed(trial.percentile, planned)) / planned / 2
            cut_short = any(reason.code in ("latency_bound", "loadgen_error") for reason in outcome.result.reasons)
            if not cut_short and np.mean(waits + lag > trial.latency_bound) <= allowed:
                return Calibration(capacity, qps)
            unloaded = _without_queueing(outcome.records)
            if halvings == _MOST_HALVINGS or np.mean(unloaded > trial.latency_bound) > max(
                0.25, 1 - trial.percentile / 100
            ):
                break
            self._progress.note(f"Server: {figure(qps)} queries a second misses the bound; halving.")
            qps = round_down(qps / 2)
        tail = figures.percentile(np.sort(unloaded), trial.percentile) + lag
        hopeless = Reason(
            code="no_rate_passes",
            message=f"No rate passed, down to {figure(qps)} queries a second. Even without queueing, "
            f"p{trial.percentile:g} latency was {rough_duration(tail)}, against a bound of "
            f"{rough_duration(trial.latency_bound)}.",
            fix=f"Set scenarios.Server.latency_bound: {duration_text(round_up(3 * max(tail, trial.latency_bound)))}.",
        )
        return Calibration(capacity, qps, hopeless)

    def _run(self, trial: Trial, purpose: str, *, keep: bool = True) -> Outcome:
        folder = self._results.trial_folder()
        outcome = self._runner.run(Job(trial, Expectations(purpose)), self._results, folder)
        if not keep:
            shutil.rmtree(folder)
        return outcome


def _without_queueing(records: Columns) -> NDArray[Any]:
    """Each sample's latency in seconds, less its waiting."""
    began = np.maximum(records["issued"], records["sent"])
    seconds = (records["done"] - began - records["queue"].clip(0)) / 1e9
    # A server that does not report its queue may have hidden one in all but the fastest answer.
    return np.asarray(seconds if (records["queue"] >= 0).all() else seconds.min(keepdims=True))


def _calibration_seconds(trial: Trial) -> float:
    return min(20.0, max(0.3, trial.min_duration / 10, min(2.0, trial.min_duration / 4)))


def _burst(trial: Trial, samples: int) -> Trial:
    return Trial(
        "Offline",
        "performance",
        trial.target,
        trial.seeds,
        trial.total_samples,
        trial.performance_samples,
        0,
        samples,
    )


def _rate_probe(trial: Trial, qps: float) -> Trial:
    assert trial.latency_bound
    queries = min(_MOST_SAMPLES, max(_FEWEST_PROBE_QUERIES, math.ceil(2 * qps * _calibration_seconds(trial))))
    # By Little's law a backlog this deep is far past the bound, so the probe can end there.
    backlog = min(2**30, max(_FEWEST_PROBE_QUERIES, math.ceil(4 * qps * trial.latency_bound)))
    return replace(trial, mode="performance", qps=qps, min_duration=0, min_queries=queries, max_outstanding=backlog)
