"""Carries out `profile`: sends the same requests at each level in turn, since tracing slows the levels above."""

import json
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from loadstone.config.procedures import Profile
from loadstone.config.scenarios import SingleStream
from loadstone.procedures.command import Command
from loadstone.procedures.session import Basis, Session
from loadstone.profiling.capture import PROFILE, TRACE
from loadstone.rules.scenarios import SWEEP
from loadstone.sdk.errors import InputError
from loadstone.sdk.tracing import HARDWARE, LEVELS, Level
from loadstone.sdk.units import figure
from loadstone.supervisor.runner import Job
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.messages import Standalone, Survey, Workload
from loadstone.trial.result import Result, Summary
from loadstone.trial.spec import Pacing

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
    rows: list[Any] = []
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
            {"level": level, "ms": ms, "overhead_percent": 100 * (ms / medians["none"] - 1)}
            for level, ms in medians.items()
        ]
        if max(medians.values()) > _UNSTEADY * min(medians.values()):
            session.progress.warn("The levels differ widely, so the machine was busy or tracing outweighs this model.")
        profiles: dict[Level, Any] = {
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
        return sentence + (
            self._operators(profiles, survey["peak"]) if profiles.get("framework", {}).get("operators") else ""
        )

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

    def _steps(self, profiles: dict[Level, Any], survey: dict[str, Any], untraced: Result) -> None:
        """Each from the shallowest run that has it."""
        batches, size = self._options.batches, self._options.batch
        found = {name: ("application", survey[name] * size / 1e6) for name in ("read", "preprocess")}
        found["queue"] = "application", (untraced.breakdown_ms or {})["queue"]
        if "model" in profiles:
            found["load"] = "model", survey["load_s"] * 1000
        for level in ("application", "model"):
            for name, nanoseconds in profiles.get(level, {}).get("steps", {}).items():
                found.setdefault(name, (level, nanoseconds / batches / 1e6))
        order = [*(name for name in _STEPS if name in found), *(name for name in found if name not in _STEPS)]
        self._figures["steps"] = [{"name": name, "level": found[name][0], "ms": found[name][1]} for name in order]

    def _operators(self, profiles: dict[Level, Any], peak: dict[str, Any]) -> str:
        figures, batches, framework = self._figures, self._options.batches, profiles["framework"]
        library = profiles.get("library", {})
        for group, source in {
            "layers": framework,
            "operators": framework,
            "calls": library,
            "kernels": library,
        }.items():
            on_gpu = {row["name"]: row.get("gpu_ns") for row in library.get(group, ())}
            rows = [row | {"gpu_ns": on_gpu.get(row["name"])} for row in source.get(group, ())]
            total = sum(row["ns"] for row in rows) or 1
            rows.sort(key=lambda row: -(row["gpu_ns"] or 0))
            figures[group] = [_per_batch(row, batches) | {"percent": 100 * row["ns"] / total} for row in rows[:_ROWS]]
        figures["counters"] = profiles.get("hardware", {}).get("counters", [])
        seconds = profiles["model"]["predict_ns"] / 1e9
        flops = sum(row.get("flops", 0) for row in framework["operators"])
        # Against the same run's span, since two runs also differ by the machine's noise.
        figures["operators_percent_of_predict"] = (
            100 * sum(row["ns"] for row in framework["operators"]) / framework["predict_ns"]
        )
        figures["flops"] = {"estimated_per_batch": flops / batches, "estimated_per_s": flops / seconds, "peak": peak}
        top = max(figures["layers"] or figures["operators"], key=lambda row: row["ms"])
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


def _per_batch(row: dict[str, Any], batches: int) -> dict[str, Any]:
    scales = {
        "ms": ("ns", 1e6),
        "gpu_ms": ("gpu_ns", 1e6),
        "calls": ("calls", 1),
        "flops": ("flops", 1),
        "bytes": ("bytes", 1),
    }
    described = {key: row.get(key) for key in ("name", "type", "shapes", "operator")}
    return described | {
        name: row[key] / scale / batches if row.get(key) else None for name, (key, scale) in scales.items()
    }
