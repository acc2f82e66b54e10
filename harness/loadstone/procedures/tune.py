"""Carries out `tune`: finds the engine settings that give Server's or Offline's highest rate."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

from loadstone.analysis.bounds import limits_text
from loadstone.config.scenarios import Offline, Server
from loadstone.config.schema import WHOLE_SAMPLE
from loadstone.machine.resources import core_count
from loadstone.procedures.bracket import Peak
from loadstone.procedures.climb import MARGIN, Climb, Point
from loadstone.procedures.command import Command
from loadstone.procedures.peak import Attempt
from loadstone.procedures.plans import TunePlan
from loadstone.procedures.rate_trials import RateTrials
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.session import Session
from loadstone.sdk.units import duration_text, figure, rough_duration
from loadstone.supervisor.runner import Outcome
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.result import Summary
from loadstone.trial.spec import Trial
from loadstone.trial.summary_rows import TuningStep

# Shares of the budget: for the whole climb, for one probe, and for one full-length trial.
_CLIMB, _PROBE, _FULL = 0.6, 1 / 200, 1 / 30
_BISECTIONS = 3
_OFFLINE_ROUNDS = 3
_CONFIRMING_TRIALS = 8
_PRECISION = 0.05


def tune_engine(command: Command, plan: TunePlan) -> Summary:
    return command.conduct(lambda session: _Tuning(session, plan).run())


class _Tuning:
    def __init__(self, session: Session, plan: TunePlan) -> None:
        self._session, self._options, self._budget = session, plan.options, plan.options.budget
        self._began = time.monotonic()
        scenario = plan.scenario
        length = min(scenario.min_duration, _FULL * self._budget)
        self._scenario = scenario.model_copy(update={"min_duration": length, "max_duration": None})
        self._outline = replace(session.outline(self._scenario), qps=None)
        assert isinstance(self._outline.target, EngineSettings)
        self._engine = self._outline.target
        self._peaks: dict[float, Peak] = {}
        self._probe = min(10.0, max(0.2, _PROBE * self._budget))
        self._start: Point = {knob: getattr(self._engine, knob) for knob in self._ladders()}

    def run(self) -> None:
        session, figures = self._session, self._session.draft.figures
        climb = Climb(self._start, self._ladders())
        session.results.commit()
        session.progress.note(f"Tuning {self._scenario.name} for about {rough_duration(self._budget)}.")
        tried: list[TuningStep] = []
        figures["scenario"], figures["steps"] = self._scenario.name, tried
        with suppress(StopIteration):
            point = next(steps := climb.steps())
            while time.monotonic() < self._began + _CLIMB * self._budget:
                score = self._estimate(point, 0 if point == climb.best else climb.score(climb.best))
                tried.append({"engine": _written(point), "estimate": score})
                session.progress.note(f"  {_text(point)}: about {figure(score)} a second")
                point = steps.send(score)
        if climb.best == self._start:
            contenders = [self._start]
            session.progress.note("Confirming the starting point.")
        else:
            contenders = [self._start, climb.best]
            session.progress.note("Confirming the winner against the starting point.")
        if isinstance(self._scenario, Server):
            rates = [self._confirm_server(point, climb.score(point)) for point in contenders]
            gained = rates[-1] > (1 + _PRECISION) * rates[0]
        else:
            rounds = [[self._run_offline(point) for point in contenders] for _ in range(_OFFLINE_ROUNDS)]
            rates = [median(scores) for scores in zip(*rounds, strict=True)]
            gained = rates[-1] > MARGIN * rates[0] and all(scores[-1] > scores[0] for scores in rounds)
        self._conclude(contenders[-1] if gained else self._start, rates[-1] if gained else rates[0], rates[0])

    def _ladders(self) -> dict[str, Sequence[float]]:
        options, resources, items = self._options, self._session.workload.resources, self._session.workload.items
        cores, tightest = core_count(), min((bound.limit for bound in self._outline.bounds), default=0)
        counts = [2**power for power in range(cores.bit_length())] + [cores]
        if resources.devices != ("cpu",):
            counts = [len(resources.devices) * each for each in (1, 2, 3, 4)]
        sizes = [2**power for power in (range(9) if items == 1 else range(4, 13))]
        ladders: dict[str, Sequence[float]] = {
            "max_batch": [size for size in options.max_batch or sizes if size <= (resources.batch_limit or size)],
            # A model that does not call itself parallel may not be safe to run twice at once.
            "instances": options.instances or (counts if resources.parallel else []),
            "max_wait": options.max_wait or [share * tightest for share in (0, 0.02, 0.05, 0.2)],
        }
        if self._engine.offload_above is None:
            return ladders
        thresholds = [round(share * items) for share in (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 4)]
        return {"offload_above": options.offload_above or thresholds, **ladders}

    def _trial(self, point: Point) -> Trial:
        engine = replace(
            self._engine,
            instances=int(point["instances"]),
            threads=max(1, core_count() // int(point["instances"])),
            max_batch=int(point["max_batch"]),
            max_wait=point["max_wait"],
            offload_above=int(point["offload_above"]) if "offload_above" in point else None,
        )
        trial = replace(self._outline, target=engine)
        if isinstance(self._scenario, Offline):
            return replace(trial, min_queries=self._scenario.min_queries or trial.filling_samples)
        return trial

    def _estimate(self, point: Point, to_beat: float) -> float:
        trial = self._trial(point)
        high = self._session.calibrator.measure(trial, self._probe)
        if not isinstance(self._scenario, Server):
            return high
        trials, low = RateTrials(self._session, trial, high, self._probe), 0.0
        if to_beat:
            # Most points lose, and one probe is enough to show it.
            if high < to_beat or not trials.attempt(to_beat).passed:
                return min(high, to_beat) / MARGIN**2
            low = to_beat
        for _ in range(_BISECTIONS if low else _BISECTIONS + 2):
            qps = math.sqrt(low * high) if low else high / 2
            low, high = (qps, high) if trials.attempt(qps).passed else (low, qps)
        return low

    def _confirm_server(self, point: Point, estimate: float) -> float:
        session, trial = self._session, self._trial(point)

        def file(attempt: Attempt, outcome: Outcome) -> None:
            if attempt.full_length:
                session.file(outcome.result, outcome.folder)

        capacity = session.calibrator.measure(trial, self._probe)
        trials = RateTrials(session, trial, capacity, max(self._probe, trial.min_duration / 3), file, brief=True)
        goal = trials.goal(estimate or capacity / 2, _PRECISION, _CONFIRMING_TRIALS)
        peak = trials.search(goal, self._began + self._budget)
        rate = peak.confirmed.qps if peak.confirmed else 0
        self._peaks[rate] = peak
        return rate

    def _run_offline(self, point: Point) -> float:
        scenario, folder = ScenarioRun(self._session, self._scenario), self._session.results.trial_folder()
        scenario.outline = self._trial(point)
        scenario.calibrate()
        self._session.file(result := scenario.run("performance", folder), folder)
        return result.score.value if result.valid and result.score else 0

    def _conclude(self, best: Point, rate: float, start_rate: float) -> None:
        session, draft, outline = self._session, self._session.draft, self._outline
        peak = self._peaks.get(rate, Peak(None, math.inf, math.inf))
        draft.valid = rate > 0
        draft.figures |= peak.figures()
        draft.figures |= {"engine": _written(best), "best_qps": rate or None, "start_qps": start_rate or None}
        within = f" with p{outline.percentile:g} within {limits_text(outline.bounds)}" if outline.bounds else ""
        if not rate:
            draft.conclusion = f"No setting gave a valid run{within}. Loosen the bound, or raise tune.budget."
            return
        gain = f"{rate / start_rate:.2f} times the {figure(start_rate)} of" if start_rate else "and no rate passed at"
        verdict = (
            "and no other setting was confirmed as better" if best == self._start else f"{gain} the starting point"
        )
        under = f"The trials put its peak under {figure(peak.high)}. " if peak.high < math.inf else ""
        draft.conclusion = (
            f"With {_text(best)}, {outline.scenario} held {figure(rate)} samples a second{within}, {verdict}. "
            f"{under}tuned.yaml has these settings."
        )
        document, engine = session.basis.saved_config(), _written(best)
        if "offload_above" in engine:
            document["engine"]["offload"]["above"] = engine.pop("offload_above")
        document["engine"] |= engine
        scenario = document["scenarios"].get(outline.scenario.name, {}) | ({"qps": rate} if within else {})
        document.pop("tune", None)
        session.results.write_config("tuned.yaml", document | {"scenarios": {outline.scenario.name: scenario}})


def _written(point: Point) -> dict[str, float | str]:
    """Give the point as a config would hold it."""
    return {**point, "max_batch": point["max_batch"] or WHOLE_SAMPLE, "max_wait": duration_text(point["max_wait"])}


def _text(point: Point) -> str:
    return ", ".join(f"{knob} {value}" for knob, value in _written(point).items())
