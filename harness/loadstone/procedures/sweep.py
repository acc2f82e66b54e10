"""Carries out `sweep`: measures latency against load, on the paced driver."""

import math
import time
from dataclasses import replace

import numpy as np

from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.measures import spreads
from loadstone.config.bounds import on_tokens
from loadstone.machine.resources import available_memory, reading
from loadstone.procedures import arrivals
from loadstone.procedures.command import Command
from loadstone.procedures.plans import SweepPlan
from loadstone.procedures.session import Session
from loadstone.procedures.traces import read_trace
from loadstone.rules.scenarios import SWEEP
from loadstone.sdk.bound import Bound
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size, counted, figure, rough_duration
from loadstone.supervisor.early_stop import EarlyStop
from loadstone.supervisor.runner import Job
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.result import Result, Summary
from loadstone.trial.spec import Pacing, Trial

# Shares of the capacity, closer together where the curve bends.
_AROUND_THE_KNEE = (0.25, 0.5, 0.7, 0.8, 0.9, 1.0, 1.1)
# Rows are set aside at this rate for a point that sets its own pace. They cost nothing until they are used.
_FASTEST = 300_000
_BYTES_PER_REQUEST = 300
_DRAIN_SECONDS = 30.0
_USUAL_SECONDS, _LONGEST_SECONDS = 10.0, 120.0
_REPLIES_A_POINT, _REPLIES_TO_CALIBRATE = 10, 3


def sweep_load(command: Command, plan: SweepPlan) -> Summary:
    options, recorded, assumptions = plan.options, None, []
    if options.timestamps:
        with reading(options.timestamps, whole=True):
            trace = read_trace(options.timestamps, options.time_column, options.time_unit, options.intervals)
        recorded, assumptions = trace.offsets[: options.requests], trace.assumptions
    if recorded is not None and recorded[0] == recorded[-1]:
        raise InputError(f"the first {len(recorded)} times in {options.timestamps} are all the same. Raise --requests.")
    for qps in options.qps or ():
        _check_memory(options.requests or qps * (options.duration or _USUAL_SECONDS))
    if options.stages:
        _check_memory(sum(stage.requests for stage in options.stages))
    if plan.assumes_bound:
        (bound,) = plan.server.bounds_at(plan.server.percentile)
        assumptions.append(f"No bound was set, so the stages are judged by {bound}. --latency-bound overrides that.")
    return command.conduct(lambda session: _Sweep(session, plan, recorded).run(assumptions))


def _check_memory(requests: float) -> None:
    if (needed := requests * _BYTES_PER_REQUEST) > available_memory():
        raise InputError(
            f"a point of {requests:,.0f} requests needs about {byte_size(needed)} of memory, and "
            f"{byte_size(available_memory())} is free. Lower sweep.qps, sweep.duration or sweep.requests."
        )


class _Sweep:
    def __init__(self, session: Session, plan: SweepPlan, recorded: arrivals.Offsets | None) -> None:
        self._session = session
        self._options = options = plan.options
        # The data set is a trace, whose samples go in their order and at their times.
        self._replays_samples = recorded is None and bool(session.workload.times) and options.keeps_own_times
        self._recorded = self._own_times() if self._replays_samples else recorded
        outline = session.outline(plan.server)
        self._bounds = outline.bounds if options.stages or on_tokens(outline.bounds) else ()
        if options.goodput_p99:
            self._bounds = (Bound("latency", 99, options.goodput_p99), *on_tokens(self._bounds))
        self._outline = replace(outline, scenario=SWEEP, min_duration=0, min_queries=1, percentile=None, bounds=())
        if set(options.concurrency or ()) == {1} and isinstance(outline.target, EngineSettings):
            self._outline = replace(self._outline, target=outline.target.for_one_query_at_a_time())
        self._capacity: float | None = None
        # A point must last many replies' time, or it is mostly the server's filling and emptying.
        self._reply_seconds = 0.0
        if outline.generation and isinstance(outline.target, DispatchSettings):
            self._reply_seconds = max(node.round_trip for node in outline.target.nodes)

    @property
    def _duration(self) -> float:
        for_replies = min(_LONGEST_SECONDS, math.ceil(_REPLIES_A_POINT * self._reply_seconds))
        return self._options.duration or max(_USUAL_SECONDS, for_replies)

    def run(self, assumptions: list[str]) -> None:
        session, options, draft = self._session, self._options, self._session.draft
        for assumption in assumptions:
            session.progress.warn(assumption)
            session.warnings.append(assumption)
        draft.figures["title"] = options.title
        self._warm_up()
        loads = self._loads()
        session.results.commit()
        if options.goodput_p99:
            loads.sort(key=lambda load: -(load or 0))
        if self._bounds and not options.stages:
            self._conclude(None)
        self._announce(loads)
        rounds: list[list[Result]] = []
        for _ in range(options.repeats):
            rounds.append(self._round(loads))
            if options.stop_on_error and any(point.errors for point in rounds[-1]):
                break
        points = [point for each in rounds for point in each]
        if options.repeats > 1:
            draft.figures["spread"] = spreads(points)
        if options.stages:
            recoveries = [point.recovery_s for point in points if point.recovery_s is not None]
            draft.figures["recovery_s"] = max(recoveries) if len(recoveries) == len(points) else None
        elif self._bounds:
            # A rate is quoted only if every round reached it.
            self._conclude(min(max(map(_rate_held, each), default=0) for each in rounds))
            if not options.goodput_p99 and any(point.errors for point in points):
                draft.valid = False
        elif points:
            # Going past the knee is what a plain sweep is for.
            draft.valid = all(point.valid or is_past_knee(point) for point in points)
        if options.stop_on_error and any(point.errors for point in points):
            draft.conclusion = "The sweep stopped at its first error."

    def _round(self, loads: list[float | None]) -> list[Result]:
        session, options = self._session, self._options
        points: list[Result] = []
        for load in loads:
            if session.results.counted and "timeout" in session.results.counted[-1].errors:
                session.calibrator.warm_up.await_recovery(self._at(load))
            points.append(point := self._point(load))
            if (options.goodput_p99 and point.valid) or (options.stop_on_error and point.errors):
                break
        return points

    def _own_times(self) -> arrivals.Offsets:
        times = np.array(self._session.workload.times)[: self._options.requests]
        if times[0] == times[-1]:
            raise InputError(
                f"the {len(times):,} requests to replay all have the same time. Replay more, or give --concurrency."
            )
        return arrivals.nanoseconds(times - times[0])

    def _bounds_text(self) -> str:
        if on_tokens(self._bounds):
            return ", ".join(map(str, self._bounds))
        return f"a p99 under {rough_duration(self._bounds[0].limit)}"

    def _announce(self, loads: list[float | None]) -> None:
        points = counted(len(self._options.stages), "stage") if self._options.stages else counted(len(loads), "point")
        total = self._options.repeats * sum(self._seconds(load) for load in loads)
        self._session.announce(
            f"Predicted duration: {rough_duration(total)}, for {points}." if total else f"The sweep has {points}."
        )
        if 1 < len(loads) <= 30:
            self._session.progress.note(f"The points are {', '.join(figure(load or 0) for load in loads)}.")

    def _warm_up(self) -> None:
        options = self._options
        if options.warmup != 0:
            lightest = min(options.qps or options.concurrency or [0])
            self._session.calibrator.warm_up.ensure(self._at(lightest), EarlyStop(), options.warmup)
            time.sleep(options.warmup_pause)
        if self._outline.generation and not self._reply_seconds:
            # In process, no check of a node has timed a reply.
            self._reply_seconds = self._session.calibrator.warm_up.service_seconds

    def _at(self, load: float | None) -> Trial:
        """Make a trial that says only what its load is."""
        if self._options.concurrency:
            return self._trial(Pacing(concurrency=int(load or 1)))
        if stages := self._options.stages:
            return replace(self._trial(Pacing()), qps=min(stage.mean_qps for stage in stages if stage.requests))
        recorded_rate = None if self._recorded is None else arrivals.mean_rate(self._recorded)
        return replace(self._trial(Pacing()), qps=load or recorded_rate)

    def _loads(self) -> list[float | None]:
        options = self._options
        if options.qps or options.concurrency or options.stages or self._recorded is not None:
            return list(options.qps or options.concurrency or [None])
        seconds = max(min(5.0, max(1.0, self._duration / 4)), _REPLIES_TO_CALIBRATE * self._reply_seconds)
        target = self._outline.target
        windows = [node.max_in_flight for node in target.nodes] if isinstance(target, DispatchSettings) else []
        trial = self._trial(self._closed_loop(sum(windows) or 2 * target.width, seconds))
        outcome = self._session.run(Job(trial, self._session.expectations("calibration", None), early_stop=EarlyStop()))
        self._capacity = capacity = outcome.result.throughput
        if not capacity:
            self._session.file(outcome.result, outcome.folder)
            return []
        # A language model's calibration reads low, by the time that its last replies take.
        shares = (*_AROUND_THE_KNEE, 1.3) if self._outline.generation else _AROUND_THE_KNEE
        return list(dict.fromkeys(float(f"{share * capacity:.2g}") for share in shares))

    def _point(self, load: float | None) -> Result:
        session, options = self._session, self._options
        pacing, qps = self._pacing(load)
        if self._replays_samples:
            pacing = replace(pacing, arrivals="replay", indices=tuple(range(pacing.requests)))
        pacing = replace(pacing, stop_on_error=options.stop_on_error)
        percentile = self._bounds[-1].percentile if self._bounds else None
        trial = replace(self._trial(pacing), qps=qps, bounds=self._bounds, percentile=percentile)
        seconds = self._seconds(load)
        early_stop = EarlyStop(
            options.stop_on_error, longest_drain=None if qps is None else _DRAIN_SECONDS + 2 * seconds
        )
        expectations = session.expectations(None, self._capacity, workers=options.workers)
        outcome = session.run(Job(trial, expectations, seconds or None, early_stop=early_stop))
        session.file(outcome.result, outcome.folder)
        return outcome.result

    def _pacing(self, load: float | None) -> tuple[Pacing, float | None]:
        """Give a point's schedule, and its mean rate if it has one."""
        options = self._options
        if options.concurrency:
            return self._closed_loop(int(load or 1), self._duration, options.requests), None
        if options.stages:
            offsets = arrivals.draw_stages(options.arrivals, options.stages, options.seed)
            qps = len(offsets) / self._seconds(load)
        elif self._recorded is not None:
            whole = arrivals.replay(self._recorded, load)
            offsets = whole[whole <= 1e9 * (options.duration or math.inf)]
            # A part may be busier or quieter than the whole.
            qps = len(offsets) / self._seconds(load) if len(offsets) < len(whole) else load or arrivals.mean_rate(whole)
        else:
            assert load
            _check_memory(options.requests or load * self._duration)
            qps = load
            offsets = arrivals.draw(
                options.arrivals, qps, options.seed, seconds=self._duration, requests=options.requests
            )
        return Pacing(options.arrivals, offsets, requests=len(offsets), stages=tuple(options.stages or ())), qps

    def _closed_loop(self, concurrency: int, seconds: float, requests: int | None = None) -> Pacing:
        most = min(math.ceil(seconds * _FASTEST * self._options.workers), available_memory() // _BYTES_PER_REQUEST)
        _check_memory(requests or 0)
        return Pacing(concurrency=concurrency, requests=requests or most, seconds=math.inf if requests else seconds)

    def _trial(self, pacing: Pacing) -> Trial:
        pacing = replace(pacing, seed=self._options.seed, busy_wait=self._options.busy_wait)
        return replace(self._outline, pacing=pacing)

    def _seconds(self, load: float | None) -> float:
        """Predict a point's length, or give zero if it cannot be told."""
        options = self._options
        if options.stages:
            return sum(stage.duration for stage in options.stages)
        if self._recorded is not None:
            return min(options.duration or math.inf, float(arrivals.replay(self._recorded, load)[-1]) / 1e9)
        if options.requests:
            return 0 if options.concurrency or not load else options.requests / load
        return self._duration

    def _conclude(self, goodput: float | None) -> None:
        draft, bounds = self._session.draft, self._bounds_text()
        draft.valid, draft.figures["goodput_qps"] = bool(goodput), goodput or None
        if goodput:
            rate = figure(goodput)
            draft.conclusion = f"The highest load tried with no errors and {bounds} was {rate} requests a second."
        else:
            draft.conclusion = f"No load was shown to hold with {bounds} and no errors."


def _rate_held(point: Result) -> float:
    return (point.requested_qps or point.throughput or 0) if point.valid else 0
