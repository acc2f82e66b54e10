"""Runs short trials that measure what LoadGen must be told in advance."""

import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.bounds import issue_lag, measured_unloaded, misses_unloaded, shares_of_limit
from loadstone.analysis.conditions import round_down, round_up, token_bounds_hint
from loadstone.analysis.early_stopping import slow_allowed
from loadstone.analysis.verdict import Expectations
from loadstone.config.bounds import on_tokens
from loadstone.procedures.warm_up import WarmUp, burst, is_restrained
from loadstone.sdk.units import duration_text, figure, rough_duration
from loadstone.store.folder import ResultFolder
from loadstone.supervisor.early_stop import EarlyStop
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Halt, Job, Outcome, Runner
from loadstone.trial.generation_settings import GenerationSettings
from loadstone.trial.result import Reason
from loadstone.trial.spec import Trial

_MOST_SAMPLES = 200_000
_MOST_HALVINGS = 6
_FEWEST_PROBE_QUERIES = 16
_SLOWEST_TOKEN = 10.0


@dataclass(frozen=True)
class Calibration:
    # Queries a second in the stream scenarios; in the others, the most samples a second.
    rate: float
    # Server's rate, when it was left to us.
    qps: float | None = None
    # Set when no Server rate can meet the bound.
    hopeless: Reason | None = None
    # False if the user's Server rate stands in, because finding the capacity would have gone beyond it.
    measured: bool = True

    @property
    def capacity(self) -> float | None:
        return self.rate if self.measured else None


class _RefusedError(Exception):
    pass


class Calibrator:
    def __init__(
        self,
        runner: Runner,
        results: ResultFolder,
        progress: Progress,
        warnings: list[str],
        *,
        check_cache: bool,
        guessed_inputs: bool,
    ) -> None:
        self._runner = runner
        self._results = results
        self._progress = progress
        self._guessed_inputs = guessed_inputs
        self.warm_up = WarmUp(self._run_warm_up, progress, warnings, check_cache)

    def calibrate(self, trial: Trial) -> Calibration:
        if trial.scenario.chosen_load and trial.qps and is_restrained(trial):
            self.warm_up.ensure(trial)
            return Calibration(trial.qps, measured=False)
        return Calibration(self.measure(trial))

    def measure_unless_refused(self, trial: Trial) -> float | None:
        """Measure the rate, or give None if the server turns a burst away, as one with a rate limiter does."""
        self.warm_up.ensure(trial, EarlyStop())
        with suppress(_RefusedError):
            return self.measure(trial, early_stop=EarlyStop())
        return None

    def measure(self, trial: Trial, seconds: float | None = None, early_stop: EarlyStop | None = None) -> float:
        """Measure the rate at which the target answers when it sets the pace, from ever longer trials."""
        self.warm_up.ensure(trial)
        wanted = seconds or _calibration_seconds(trial)
        streamed = trial.scenario.closed_loop
        count = 2 if streamed else max(2, trial.target.width)
        if trial.known_slots and not streamed:
            count = min(count, max(2, trial.total_samples))
        elif trial.generation and not streamed:
            # One round of long replies may fill the time, and leave much of the server idle.
            count = trial.filling_samples
        most = max(count, _MOST_SAMPLES // trial.samples_per_query)
        while True:
            probe = (
                replace(trial, mode="performance", min_duration=0, min_queries=count)
                if streamed
                else burst(trial, count)
            )
            outcome = self._run(probe, "calibration", early_stop)
            if outcome.result.errors.keys() == {"overloaded"}:
                raise _RefusedError
            if outcome.result.errors:
                raise Halt(outcome.result, outcome.folder, None, untimed=not outcome.result.throughput)
            took = outcome.result.duration_s or 1e-9
            if took >= 0.6 * wanted or count >= most:
                return count / took
            count = min(most, 50 * count, math.ceil(count * wanted / took))

    def find_rate(self, trial: Trial, capacity: float) -> Calibration:
        """Halve from half the capacity until a short probe passes."""
        qps = round_down(capacity / 2)
        cut_short_codes = {"loadgen_error", *(bound.key for bound in trial.bounds)}
        for halvings in range(_MOST_HALVINGS + 1):
            outcome = self._run(rate_probe(trial, qps, 2 * _calibration_seconds(trial)), "probe")
            missed = shares_of_limit(trial.bounds, outcome.records, issue_lag(outcome.result)) > 1
            # Half of what the full run may miss, because a probe is too short to see the whole tail.
            allowed = allowed_miss_share(trial, qps) / 2
            cut_short = any(reason.code in cut_short_codes for reason in outcome.result.reasons)
            if not cut_short and missed.mean() <= allowed:
                return Calibration(capacity, qps)
            if halvings == _MOST_HALVINGS or misses_unloaded(trial.bounds, outcome.records):
                break
            self._progress.note(f"Server: {figure(qps)} queries a second misses the bound; halving.")
            qps = round_down(qps / 2)
        return Calibration(capacity, qps, _no_rate_passes(trial, qps, outcome))

    def _run_warm_up(self, trial: Trial, early_stop: EarlyStop | None) -> Outcome:
        outcome = self._run(trial, "warm-up", early_stop)
        shutil.rmtree(outcome.folder)
        return outcome

    def _run(self, trial: Trial, purpose: str, early_stop: EarlyStop | None = None) -> Outcome:
        job = Job(trial, Expectations(purpose, guessed_inputs=self._guessed_inputs), early_stop=early_stop)
        return self._runner.run(job, self._results, self._results.trial_folder())


def allowed_miss_share(trial: Trial, qps: float) -> float:
    """Give the share of queries that may miss the bound in the full-length run at this rate."""
    planned = max(trial.min_queries, round(qps * trial.min_duration))
    return max(0, slow_allowed(trial.percentile or 99, planned)) / planned


def _no_rate_passes(trial: Trial, qps: float, probe: Outcome) -> Reason:
    lag = issue_lag(probe.result)
    tails = {
        bound: figures.percentile(np.sort(measured_unloaded(bound, probe.records, lag)), bound.percentile)
        for bound in trial.bounds
    }
    bound = max(tails, key=lambda bound: tails[bound] / bound.limit)
    looser = duration_text(round_up(3 * max(tails[bound], bound.limit)))
    return Reason(
        code="no_rate_passes",
        message=f"No rate passed, down to {figure(qps)} queries a second. Even without queueing, "
        f"p{bound.percentile:g} {bound.name} was {rough_duration(tails[bound])}, against a bound of "
        f"{rough_duration(bound.limit)}.",
        fix=f"Set scenarios.{trial.scenario}.{bound.key}: {looser}.{token_bounds_hint(trial)}",
    )


def _calibration_seconds(trial: Trial) -> float:
    return min(20.0, max(0.3, trial.min_duration / 10, min(2.0, trial.min_duration / 4)))


def _longest_stream(trial: Trial, generation: GenerationSettings) -> float:
    """Give the most seconds that a stream can last within the bounds. Without one on TPOT, that is a guess."""
    limits = {bound.figure: bound.limit for bound in trial.bounds}
    by_tokens = limits.get("ttft", _SLOWEST_TOKEN) + limits.get("tpot", _SLOWEST_TOKEN) * generation.most_output_tokens
    return min(by_tokens, limits.get("latency", math.inf))


def rate_probe(trial: Trial, qps: float, seconds: float) -> Trial:
    longest = max(bound.limit for bound in trial.bounds)
    if trial.generation and on_tokens(trial.bounds):
        longest = _longest_stream(trial, trial.generation)
    queries = min(_MOST_SAMPLES, max(_FEWEST_PROBE_QUERIES, math.ceil(qps * seconds)))
    # By Little's law a backlog this deep is far past the bound, so the probe can end there.
    backlog = min(2**30, max(_FEWEST_PROBE_QUERIES, math.ceil(4 * qps * longest)))
    return replace(trial, mode="performance", qps=qps, min_duration=0, min_queries=queries, max_outstanding=backlog)
