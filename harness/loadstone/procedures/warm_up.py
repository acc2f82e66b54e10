"""Sends the untimed requests that warm the target up, look for a cache, and wait for recovery."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from loadstone.rules.scenarios import OFFLINE
from loadstone.sdk.units import rough_duration
from loadstone.supervisor.early_stop import EarlyStop
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Outcome
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.spec import Pacing, Trial

# At a stated rate, a warm-up takes no longer than this, and so may be left out.
_LONGEST_SECONDS = 2.0
_LEAST_RECOVERY_SECONDS, _MOST_RECOVERY_SECONDS = 10.0, 120.0
# A repeat is taken for a cache hit if it saves this share of the first answer's time, and this many nanoseconds.
_HIT_SAVING, _LEAST_HIT_SAVING = 0.6, 500_000
# With exponential service times, this many pairs all look like hits once in 500 times, and one more has to first.
_CACHE_PAIRS = 5
_LANGUAGE_MODEL_REQUESTS = 2


class WarmUp:
    def __init__(
        self,
        run: Callable[[Trial, EarlyStop | None], Outcome],
        progress: Progress,
        warnings: list[str],
        check_cache: bool,
    ) -> None:
        # What the cache check finds is added to these warnings.
        self._run, self._progress, self._warnings = run, progress, warnings
        self._check_cache = check_cache
        self._warm: object = None
        # How long the latest warm-up's median sample took, without its wait.
        self.service_seconds = 0.0

    def ensure(self, trial: Trial, early_stop: EarlyStop | None = None, requests: int | None = None) -> None:
        """Give each new instance a batch or two, or exactly `requests`, so that nothing timed pays for first use."""
        if self._warm == trial.target or requests == 0:
            return
        self._warm, gap = trial.target, _gap(trial)
        # A language model's result has its own account of cache hits, and repeats would only add to them.
        if self._check_cache and not trial.generation and requests is None and 4 * gap <= _LONGEST_SECONDS:
            self._check_cache = False
            self._look_for_cache(trial, early_stop)
        most = math.floor(_LONGEST_SECONDS / gap) if gap else math.inf
        if trial.known_slots:
            # They share one network, and each reply is many passes through it.
            most = min(most, _LANGUAGE_MODEL_REQUESTS)
        if count := requests or int(min(2 * trial.target.width, most)):
            times = _service_times(self._run(_untimed(trial, count), early_stop).records)
            self.service_seconds = float(np.median(times)) / 1e9 if len(times) else 0.0
        time.sleep(min(gap, _LONGEST_SECONDS))

    def await_recovery(self, trial: Trial) -> None:
        """Wait until one sample is answered. A server may still be working on requests that we gave up on."""
        timeout = trial.target.timeout if isinstance(trial.target, DispatchSettings) else 0
        patience = min(_MOST_RECOVERY_SECONDS, max(_LEAST_RECOVERY_SECONDS, 4 * timeout))
        self._progress.note(f"Waiting up to {rough_duration(patience)} for one request to be answered again.")
        deadline, pause = time.monotonic() + patience, 0.1
        while errors := self._run(_untimed(trial, 1), EarlyStop()).result.errors:
            passing = errors.keys() & {"timeout", "overloaded"}
            if time.monotonic() + pause > deadline or (pause > 0.3 and not passing):
                self._progress.note("It is still failing; going on all the same.")
                return
            time.sleep(pause)
            pause = min(1.0, 2 * pause)

    def _look_for_cache(self, trial: Trial, early_stop: EarlyStop | None) -> None:
        """Send unused samples twice each. The first is left out, since the nodes' check has used it."""
        fresh = list(range(trial.performance_samples - 1, 0, -1))[: 1 + _CACHE_PAIRS]
        if len(fresh) < _CACHE_PAIRS:
            return
        # In process nothing has run yet, and a cold first answer would look like a miss.
        opening = [] if isinstance(trial.target, DispatchSettings) else [0]
        for samples in (fresh[:1], fresh[1:]):
            indices = [*opening, *np.repeat(samples, 2).tolist()]
            times = _service_times(self._run(_one_by_one(trial, indices), early_stop).records)[-2 * len(samples) :]
            first, again = times[::2], times[1::2]
            if (
                len(times) < 2 * len(samples)
                or (first - again < np.maximum(_HIT_SAVING * first, _LEAST_HIT_SAVING)).any()
            ):
                return
            opening = []
        self._warnings.append(
            f"A repeated sample was answered in {rough_duration(np.median(again) / 1e9)}, and a new one in "
            f"{rough_duration(np.median(first) / 1e9)}, which points to a response cache. Runs draw again and again "
            f"from {trial.performance_samples:,} samples, so they time its hits. Turn it off, or use more samples "
            "than it holds."
        )


def burst(trial: Trial, samples: int) -> Trial:
    return Trial(
        OFFLINE, "performance", trial.target, trial.seeds, trial.total_samples, trial.performance_samples, 0, samples
    )


def is_restrained(trial: Trial) -> bool:
    """Tell whether the user stated the load on a server, so that no untimed request may go beyond it."""
    return isinstance(trial.target, DispatchSettings) and not trial.target.may_saturate


def _gap(trial: Trial) -> float:
    return 1 / trial.qps if is_restrained(trial) and trial.qps else 0


def _untimed(trial: Trial, count: int) -> Trial:
    if gap := _gap(trial):
        return _spaced(trial, Pacing("uniform", requests=count), gap)
    if is_restrained(trial):
        return _paced(trial, Pacing(concurrency=trial.concurrency or 1, requests=count))
    # Several workers can share only a paced trial.
    if trial.pacing:
        return _paced(trial, Pacing(concurrency=trial.target.width, requests=count))
    return burst(trial, count)


def _one_by_one(trial: Trial, indices: list[int]) -> Trial:
    pacing = Pacing(requests=len(indices), indices=tuple(indices))
    if isinstance(target := trial.target, DispatchSettings):
        trial = replace(trial, target=replace(target, nodes=target.nodes[:1]))
        if gap := _gap(trial):
            return _spaced(trial, pacing, max(gap, 1.2 * target.nodes[0].round_trip))
    return _paced(trial, replace(pacing, concurrency=1))


def _spaced(trial: Trial, pacing: Pacing, gap: float) -> Trial:
    """Space the requests evenly. The first waits too, since another may have gone just before."""
    offsets = np.rint(np.arange(1, pacing.requests + 1) * gap * 1e9).astype(np.int64)
    return replace(_paced(trial, replace(pacing, offsets=offsets)), qps=1 / gap)


def _paced(trial: Trial, pacing: Pacing) -> Trial:
    return replace(burst(trial, 1), scenario=trial.scenario, pacing=pacing)


def _service_times(records: Columns) -> np.ndarray:
    """Give each sample's service time in nanoseconds, or none at all if any sample failed."""
    if (records["status"] != Status.OK).any():
        return np.zeros(0)
    return records["compute"] if (records["compute"] >= 0).all() else records["done"] - records["sent"]
