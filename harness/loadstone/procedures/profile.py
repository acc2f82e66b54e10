"""Carries out `profile`: sends the same requests at each level in turn, since tracing slows the levels above."""

import json
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from loadstone.config.procedures import Profile
from loadstone.config.scenarios import SingleStream
from loadstone.procedures.command import Command
from loadstone.procedures.session import Basis, Session
from loadstone.profiling.capture import PROFILE, TRACE
from loadstone.profiling.totals import Total, TraceTotals
from loadstone.rules.scenarios import SWEEP
from loadstone.sdk.errors import InputError
from loadstone.sdk.tracing import HARDWARE, LEVELS, Level
from loadstone.sdk.units import figure
from loadstone.supervisor.runner import Job
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.messages import Standalone, Survey, Workload
from loadstone.trial.result import Result, Summary
from loadstone.trial.spec import Pacing
from loadstone.trial.summary_rows import LevelRow, ProfileRow, StepRow
from loadstone.trial.timings import PeakFlops, StandaloneTimes, SurveyTimes

_WARM_UP_BATCHES = 3
_ROWS = 20
_UNSTEADY = 3
# A batch size is large enough once doubling it gains no more than this.
_GAIN = 1.05
_STEPS = ("load", "read", "preprocess", "queue", "batch", "copy in", "predict", "read outputs", "post-process")


def profile_model(command: Command, options: Profile) -> Summary:
    def check(basis: Basis, workload: Workload) -> None:
        if max([options.batch, *(options.batch_sizes or ())]) > (limit := workload.resources.batch_limit or math.inf):
            raise InputError(f"with these options the model takes at most {limit} a batch. Profile smaller batches.")

    def body(session: Session) -> None:
        session.results.commit()
        sentences = []
        if options.level or not options.batch_sizes:
            sentences.append(_Levels(session, options).run(options.level or "framework"))
        if options.batch_sizes:
            sentences.append(_standalone(session, options, sorted(set(options.batch_sizes))))
        session.draft.conclusion = " ".join(sentences)

    return command.conduct(body, check=check)


def _standalone(session: Session, options: Profile, sizes: list[int]) -> str:
    rows: list[StandaloneTimes] = []
    session.draft.figures["standalone"] = rows
    for size in sizes:
        session.progress.note(f"Batches of {size}.")
        rows.append(
            session.runner.ask(Standalone(size, options.batches, options.epochs), "The batches could not be run")
        )
    levelled = (
        row["batch_size"]
        for row, _ in pairwise(rows)
        if all(
            later["items_per_s"] <= row["items_per_s"] * _GAIN ** math.log2(later["batch_size"] / row["batch_size"])
            for later in rows
            if later["batch_size"] > row["batch_size"]
        )
    )
    best = session.draft.figures["best_batch_size"] = next(levelled, None)
    return (
        f"Throughput stops growing past a batch of {best}."
        if best
        else f"Throughput may still grow past a batch of {sizes[-1]}."
    )


class _Levels:
    def __init__(self, session: Session, options: Profile) -> None:
        self._session, self._options, self._figures = session, options, session.draft.figures
        outline = session.outline(SingleStream())
        assert isinstance(outline.target, EngineSettings)
        batch = self._options.batch
        # Room for the whole batch, however its samples vary in size.
        engine = replace(outline.target, max_batch=0 if batch == 1 else session.workload.resources.batch_limit or 2**20)
        self._outline = replace(outline, scenario=SWEEP, target=engine, percentile=None, min_duration=0, min_queries=1)

    def run(self, asked: Level) -> str:
        session, figures = self._session, self._figures
        self._trial("none", _WARM_UP_BATCHES, "warm-up")
        runs = {level: self._trial(level, self._options.batches, f"{level} level") for level in self._levels(asked)}
        for result, folder in runs.values():
            session.results.add(result, folder)
        medians = {level: (result.latency_ms or {})["p50"] for level, (result, _) in runs.items()}
        figures["levels"] = [
            LevelRow(level=level, ms=ms, overhead_percent=100 * (ms / medians["none"] - 1))
            for level, ms in medians.items()
        ]
        if max(medians.values()) > _UNSTEADY * min(medians.values()):
            session.progress.warn("The levels differ widely, so the machine was busy or tracing outweighs this model.")
        profiles: dict[Level, TraceTotals] = {
            level: json.loads((folder / PROFILE).read_bytes()) for level, (_, folder) in runs.items() if level != "none"
        }
        if not profiles:
            return f"A batch took {figure(medians['none'])} ms."
        deepest = [level for level in profiles if level != "hardware"][-1]
        session.results.write_file(TRACE, (runs[deepest][1] / TRACE).read_text())
        survey = session.runner.ask(
            Survey(self._options.batches, peak="framework" in profiles), "The model could not be surveyed"
        )
        self._steps(profiles, survey, runs["none"][0])
        sentence = f"A batch took {figure(medians['none'])} ms untraced."
        if survey["peak"] and profiles["framework"]["operators"]:
            sentence += self._operators(profiles, survey["peak"])
        return sentence

    def _levels(self, asked: Level) -> list[Level]:
        levels, lacking = list(LEVELS[: min(LEVELS.index(asked), HARDWARE) + 1]), None
        if self._session.workload.resources.devices == ("cpu",):
            lacking = "library", "The library and hardware levels trace CUDA, and the model is on the CPU."
        elif not self._options.gpu_metrics:
            lacking = "hardware", "The hardware level needs counters. Name them with --gpu-metrics."
        if lacking and lacking[0] in levels:
            self._session.warnings.append(lacking[1])
            return levels[: LEVELS.index(lacking[0])]
        return levels

    def _trial(self, level: Level, batches: int, purpose: str) -> tuple[Result, Path]:
        pacing = Pacing(concurrency=self._options.batch, requests=batches * self._options.batch)
        self._session.progress.note(f"Running the {purpose}.")
        outcome = self._session.run(
            Job(replace(self._outline, pacing=pacing, trace=level), self._session.expectations(purpose, None))
        )
        return outcome.result, outcome.folder

    def _steps(self, profiles: dict[Level, TraceTotals], survey: SurveyTimes, untraced: Result) -> None:
        """List the steps' times, each from the shallowest run that has it."""
        batches, size = self._options.batches, self._options.batch
        found: dict[str, tuple[str, float]] = {
            "read": ("application", survey["read"] * size / 1e6),
            "preprocess": ("application", survey["preprocess"] * size / 1e6),
        }
        found["queue"] = "application", (untraced.breakdown_ms or {})["queue"] or 0
        if "model" in profiles:
            found["load"] = "model", survey["load_s"] * 1000
        for level, profile in profiles.items():
            if level in ("application", "model"):
                for name, nanoseconds in profile["steps"].items():
                    found.setdefault(name, (level, nanoseconds / batches / 1e6))
        order = [*(name for name in _STEPS if name in found), *(name for name in found if name not in _STEPS)]
        self._figures["steps"] = [StepRow(name=name, level=found[name][0], ms=found[name][1]) for name in order]

    def _operators(self, profiles: dict[Level, TraceTotals], peak: PeakFlops) -> str:
        figures, batches, framework = self._figures, self._options.batches, profiles["framework"]
        library = profiles.get("library")
        layers = _rows(framework["layers"], library["layers"] if library else [], batches)
        operators = _rows(framework["operators"], library["operators"] if library else [], batches)
        figures["layers"], figures["operators"] = layers, operators
        figures["calls"] = _rows(library["calls"], library["calls"], batches) if library else []
        figures["kernels"] = _rows(library["kernels"], library["kernels"], batches) if library else []
        figures["counters"] = profiles["hardware"]["counters"] if "hardware" in profiles else []
        seconds = profiles["model"]["predict_ns"] / 1e9
        flops = sum(row.get("flops", 0) for row in framework["operators"])
        # Against the same run's span, since two runs also differ by the machine's noise.
        figures["operators_percent_of_predict"] = (
            100 * sum(row["ns"] for row in framework["operators"]) / framework["predict_ns"]
        )
        figures["flops"] = {"estimated_per_batch": flops / batches, "estimated_per_s": flops / seconds, "peak": peak}
        top = max(layers or operators, key=lambda row: row["ms"] or 0)
        sentence = f" The top layer is {top['name']}, with {figure(top['percent'])}%."
        if not flops:
            return sentence
        counted = sum(row["ns"] for row in framework["operators"] if row.get("flops")) / framework["predict_ns"]
        return (
            f"{sentence} The operators that have a FLOP estimate took {figure(100 * counted)}% of the predict span. "
            f"They did {figure(flops / batches / 1e9)} GFLOP a batch, which is {figure(flops / seconds / 1e9)} GFLOP/s "
            f"over that span, against {figure(peak['flops_per_s'] / 1e9)} measured for {peak['precision']} products "
            f"on {peak['device']}."
        )


def _rows(totals: list[Total], traced_on_gpu: list[Total], batches: int) -> list[ProfileRow]:
    """Give one batch's share of each total, with the GPU's time from the run that traced it. The costliest are kept."""
    gpu_times = {total["name"]: total.get("gpu_ns", 0) for total in traced_on_gpu}
    whole = sum(total["ns"] for total in totals) or 1

    def per_batch(amount: float | None, scale: float = 1) -> float | None:
        return amount / scale / batches if amount else None

    return [
        ProfileRow(
            name=total["name"],
            type=total.get("type"),
            shapes=total.get("shapes"),
            operator=total.get("operator"),
            ms=per_batch(total["ns"], 1e6),
            gpu_ms=per_batch(gpu_times.get(total["name"]), 1e6),
            calls=per_batch(total.get("calls")),
            flops=per_batch(total.get("flops")),
            bytes=per_batch(total.get("bytes")),
            percent=100 * total["ns"] / whole,
        )
        for total in sorted(totals, key=lambda total: -gpu_times.get(total["name"], 0))[:_ROWS]
    ]
