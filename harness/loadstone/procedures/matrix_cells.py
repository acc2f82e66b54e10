"""Plans the steps of a matrix's cell, runs one, and pools what they measured."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loadstone.analysis.measures import spreads
from loadstone.config.loading import Flags, Loaded, Source, load_run_config
from loadstone.config.scenarios import Server
from loadstone.config.variations import Variant
from loadstone.procedures import plans
from loadstone.procedures.command import Command
from loadstone.procedures.run import run_scenarios
from loadstone.procedures.search import search_peak
from loadstone.reports.matrix_tables import name_of_cell
from loadstone.rules.scenarios import OFFLINE
from loadstone.sdk.errors import InputError, LoadstoneError
from loadstone.store.layout import written_summary
from loadstone.store.pooled import write_pooled
from loadstone.store.saved import Saved, read_saved
from loadstone.supervisor.progress import Progress
from loadstone.toolkit.cache import fingerprint
from loadstone.trial.result import Summary

ACCURACY = "accuracy"


@dataclass(frozen=True)
class MatrixPlan:
    source: Source | None
    # For every cell. Its keys do not include the varied ones.
    flags: Flags
    variants: list[Variant]
    searches: bool
    repeats: int | None
    # In the points of the data set's first metric.
    max_accuracy_loss: float | None


@dataclass
class MatrixCell:
    number: int
    variant: Variant
    # None if the cell's config was refused.
    timed: Loaded | None = None
    scored: Loaded | None = None
    repeats: int = 1
    error: LoadstoneError | None = None
    done: dict[str, Saved] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"cells/{self.number:02}"

    @property
    def name(self) -> str:
        return name_of_cell(self.variant.typed)

    @property
    def failed(self) -> bool:
        """Whether more steps would be wasted. A missed floor is not that, since the speed is still worth plotting."""
        return bool(self.error) or any(not part.summary.valid for step, part in self.done.items() if step != ACCURACY)

    def steps(self) -> list[str]:
        """Name the cell's steps. Each is a command of its own, in a folder of that name."""
        repeats = [f"repeat-{number}" for number in range(1, self.repeats + 1)]
        return [ACCURACY, *repeats] if self.scored else repeats

    def fingerprint(self) -> str:
        """Give a digest of all that the cell measures, with the content of the files that it names."""
        if self.timed is None:
            return fingerprint(self.variant.typed)
        config = (self.scored or self.timed).config
        plugins = [
            (choice.fingerprint(), choice.option_digests()) for choice in (config.model, config.dataset) if choice
        ]
        return fingerprint(
            self.variant.typed, self.timed.config.document(), config.accuracy, bool(self.scored), plugins
        )

    def take_up(self, matrix: Path) -> None:
        """Take the steps that an earlier command finished. One that failed is run again."""
        for step in self.steps():
            folder = matrix / self.place / step
            if "conclusion" in written_summary(folder):
                saved = read_saved(folder)
                codes = {reason.code for result in saved.summary.results for reason in result.reasons}
                if saved.summary.valid or codes == {"accuracy_floor"}:
                    self.done[step] = saved

    def run(self, step: str, matrix: Path, searches: bool, progress: Progress) -> None:
        loaded = self.scored if step == ACCURACY else self.timed
        assert loaded is not None
        config = loaded.config.model_copy(update={"out": matrix / self.place / step})
        loaded = replace(loaded, config=config, overwrite=True)
        try:
            if searches and step != ACCURACY:
                summary = search_peak(Command("search", loaded, progress, with_report=False), plans.plan_search(config))
            else:
                summary = run_scenarios(Command("run", loaded, progress, with_report=False), plans.plan_run(config))
            self.done[step] = read_saved(summary.folder)
        except LoadstoneError as error:
            self.error = error

    def pool(self, matrix: Path, searches: bool) -> Saved | None:
        """Write the cell's own summary, from the steps that are done, and give it as saved."""
        if not self.done:
            return None
        timed = [self.done[step] for step in self.steps() if step in self.done and step != ACCURACY]
        # A search's path is of its first results, so the accuracy comes after them.
        parts = [*timed, *([self.done[ACCURACY]] if ACCURACY in self.done else [])]
        summaries = [part.summary for part in timed]
        if searches and timed:
            command, answer = "search", _pooled_searches(summaries)
        else:
            command, answer = "run", {"spread": spreads(result for each in summaries for result in each.results)}
        write_pooled(matrix / self.place, parts, (timed or parts)[0], command, answer | {"label": self.name})
        return read_saved(matrix / self.place)


def plan_cells(plan: MatrixPlan) -> list[MatrixCell]:
    cells = [MatrixCell(number, variant) for number, variant in enumerate(plan.variants, 1)]
    for cell in cells:
        try:
            _load(plan, cell)
        except InputError as error:
            cell.error = error
    if (first := cells[0].error) and all(cell.error for cell in cells):
        raise first
    seen: dict[str, MatrixCell] = {}
    for cell in cells:
        if cell.timed:
            config = fingerprint([each.config.document() for each in (cell.timed, cell.scored) if each])
            if (twin := seen.setdefault(config, cell)) is not cell:
                raise InputError(
                    f"--vary: the cells '{twin.name}' and '{cell.name}' have the same config. A flag may replace the "
                    "key, or it may not apply to this command. Remove that flag, or vary another key."
                )
    return cells


def _load(plan: MatrixPlan, cell: MatrixCell) -> None:
    def load(**changes: Any) -> Loaded:
        return load_run_config(plan.source, replace(plan.flags, varied=cell.variant.values, **changes))

    config = load().config
    scenario = config.scenarios.chosen()[0]
    if not plan.searches and isinstance(scenario, Server) and not scenario.qps:
        raise InputError("in Server, cells need one rate to be compared at. Add --qps, or use --command search.")
    keys = {**plan.flags.keys, "repeats": 1, **({"search.repeats": 1} if plan.searches else {})}
    cell.repeats = plan.repeats or (config.search.repeats if plan.searches else config.repeats)
    cell.timed = load(scenarios=[scenario.name], mode="performance", keys=keys, without=["accuracy"])
    if "accuracy" in config.modes or config.accuracy or plan.max_accuracy_loss is not None:
        others = {key: value for key, value in keys.items() if not key.startswith("scenarios.")}
        cell.scored = load(scenarios=[OFFLINE.name], mode="accuracy", keys=others, qps=None)


def _pooled_searches(searches: list[Summary]) -> dict[str, object]:
    """Answer as one search with repeats does: by the lowest peak."""
    lowest = min(searches, key=lambda search: search.answer.get("peak_qps") or 0)
    answer = lowest.answer | {
        "conclusion": lowest.conclusion,
        "path": [step for search in searches for step in search.answer.get("path", ())],
    }
    if len(searches) > 1 and answer.get("peak_qps"):
        answer["peaks_qps"] = [search.answer["peak_qps"] for search in searches]
    return answer
