"""Carries out `matrix`: measures every combination of some values in alternating rounds, and picks the best."""

import json
from functools import partial
from pathlib import Path

from loadstone.machine.origin import find_origin
from loadstone.procedures.matrix_answer import answer_of
from loadstone.procedures.matrix_cells import ACCURACY, MatrixCell, MatrixPlan, plan_cells
from loadstone.reports.featured import featured_results
from loadstone.reports.page import try_report
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import counted
from loadstone.store.destination import held, new_folder
from loadstone.store.folder import ResultFolder
from loadstone.store.layout import CONFIG, SYSTEM, written_summary
from loadstone.supervisor.progress import Progress
from loadstone.toolkit.cache import fingerprint
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.records import Counters
from loadstone.trial.result import Result, Summary


def run_matrix(plan: MatrixPlan, progress: Progress) -> Summary:
    cells = plan_cells(plan)
    first = next(cell.timed for cell in cells if cell.timed)
    digest = fingerprint([cell.fingerprint() for cell in cells], plan.searches)
    out = first.config.out or _stopped_matrix(digest) or new_folder(f"{first.name}-matrix")
    with held(out, progress.warn, overwrite=first.overwrite, resume="matrix") as destination:
        resume = destination.holds_result and not first.overwrite
        if resume:
            _check_resumable(out, digest, cells)
        origin = find_origin(first.config.label, first.folder)
        results = ResultFolder("matrix", destination, first.name, resume=resume, note=progress.warn, origin=origin)
        results.commit()
        results.mark(plan=digest)
        if resume:
            for cell in cells:
                cell.done.clear()
                cell.take_up(results.path)
            progress.note(f"Resuming {out}, with {counted(sum(len(cell.done) for cell in cells), 'step')} done.")
        finished = False
        try:
            _run_rounds(cells, results.path, plan.searches, progress)
            finished = True
        finally:
            with uninterrupted():
                summary = _finish(plan, cells, results, progress, finished=finished)
    if (error := cells[0].error) and all(cell.error and not cell.done for cell in cells):
        raise error
    return summary


def _stopped_matrix(digest: str) -> Path | None:
    """Find where the same command, also without --out, was stopped."""
    for folder in sorted(Path.cwd().glob("results/*-matrix-*"), reverse=True):
        written = written_summary(folder)
        if written.get("plan") == digest and not written.get("conclusion"):
            return folder
    return None


def _check_resumable(out: Path, digest: str, cells: list[MatrixCell]) -> None:
    written = written_summary(out)
    if written.get("conclusion") and not written.get("results"):
        # No cell could be measured, so there is nothing to mix up.
        return
    if written.get("plan") != digest:
        raise InputError(
            f"{out} holds a matrix of other cells, settings or files. Choose another --out, or add --overwrite."
        )
    for cell in cells:
        cell.take_up(out)
    if written.get("conclusion") and all(cell.error or len(cell.done) == len(cell.steps()) for cell in cells):
        raise InputError(
            f"{out} already holds this matrix. Raise --repeats to add to it, choose another --out, or add --overwrite."
        )


def _run_rounds(cells: list[MatrixCell], folder: Path, searches: bool, progress: Progress) -> None:
    for cell in cells:
        if cell.error:
            progress.warn(f"The cell {cell.name} cannot run: {cell.error}")
    relay = _Relay(progress)
    first_with_error: dict[str, MatrixCell] = {}
    steps = dict.fromkeys(step for cell in cells for step in cell.steps())
    # Accuracy comes first. Every other round goes backwards, so that a steady drift falls on all cells alike.
    for turn, step in enumerate(sorted(steps, key=lambda step: step != ACCURACY)):
        for cell in reversed(cells) if turn % 2 else cells:
            if step in cell.steps() and step not in cell.done and not cell.failed:
                progress.note(f"Cell {cell.number} of {len(cells)}, {step.replace('-', ' ')}: {cell.name}")
                cell.run(step, folder, searches, relay)
                if cell.error:
                    first = first_with_error.setdefault(str(cell.error), cell)
                    why = f": {cell.error}" if first is cell else f", as {first.name} did."
                    progress.warn(f"The cell {cell.name} failed{why}")


def _finish(
    plan: MatrixPlan, cells: list[MatrixCell], results: ResultFolder, progress: Progress, *, finished: bool
) -> Summary:
    pooled = [cell.pool(results.path, plan.searches) for cell in cells]
    for saved in filter(None, pooled):
        featured = featured_results(saved.summary)
        for result, folder in saved.each():
            if result.mode == "accuracy" or any(result is other for other in featured):
                results.add(result, folder)
    answer = answer_of(cells, pooled, plan.max_accuracy_loss)
    if main := answer.main or next(filter(None, pooled), None):
        results.write_file(CONFIG, main.config)
        results.write_file(SYSTEM, json.dumps(main.system, indent=2) + "\n")
    if finished:
        for saved in filter(None, pooled):
            try_report(saved.summary.folder, progress.warn)
    else:
        progress.note("The matrix is not finished. The same command goes on from here.")
    summary = results.finish(
        finished and answer.figures["best"] is not None,
        answer.conclusion if finished else None,
        answer.figures if finished else answer.figures | {"best": None, "ties": []},
        whole=finished and any(pooled),
        report=partial(try_report, warn=progress.warn),
    )
    # Otherwise the first cell's error is the whole answer.
    if any(pooled) or not finished:
        progress.summary(summary)
    return summary


class _Relay(Progress):
    """Shows the steps' progress, but not their summaries."""

    def __init__(self, outer: Progress) -> None:
        self._outer = outer

    def warn(self, text: str) -> None:
        self._outer.warn(text)

    def begin(self, title: str, seconds: float | None) -> None:
        self._outer.begin(title, seconds)

    def advance(self, counters: Counters) -> None:
        self._outer.advance(counters)

    def end(self) -> None:
        self._outer.end()

    def result(self, result: Result, line: str | None = None) -> None:
        self._outer.result(result, line)
