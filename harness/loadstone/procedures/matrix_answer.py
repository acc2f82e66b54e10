"""Puts a matrix's cells into rows, and its choice into words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from loadstone.analysis.accuracy_changes import direction_of
from loadstone.analysis.bounds import bounds_text, saved_bounds
from loadstone.analysis.cost import peak_memory_bytes
from loadstone.analysis.estimates import Estimate
from loadstone.analysis.measures import SCORE, Measure
from loadstone.analysis.ranking import Contender, Ranking, rank
from loadstone.procedures.matrix_cells import MatrixCell
from loadstone.reports.featured import featured_results
from loadstone.sdk.metric import Direction
from loadstone.sdk.units import counted, figure
from loadstone.store.saved import Saved
from loadstone.trial.result import Result
from loadstone.trial.summary_rows import Cell


@dataclass(frozen=True)
class Answer:
    figures: dict[str, object]
    conclusion: str
    # The best cell's results.
    main: Saved | None


@dataclass(frozen=True)
class _Reading:
    """Holds what one cell's results say."""

    cell: MatrixCell
    saved: Saved | None
    measure: Measure | None = None
    # Only if it is valid.
    speed: Estimate | None = None
    timed: Sequence[Result] = ()
    scored: Result | None = None


def answer_of(cells: Sequence[MatrixCell], pooled: Sequence[Saved | None], max_loss: float | None) -> Answer:
    readings = [_read(cell, saved) for cell, saved in zip(cells, pooled, strict=True)]
    measures = [reading.measure for reading in readings if reading.speed and reading.measure]
    metric, better = _quality_metric(readings)
    ranking = rank([_contender(each, metric, better) for each in readings if each.speed], max_loss)
    rows = [_row(reading, ranking, metric, max_loss) for reading in readings]
    figures: dict[str, object] = {
        "cells": rows,
        "best": rows[ranking.best.number - 1] if ranking.best else None,
        "ties": [rows[tie.number - 1] for tie in ranking.ties],
        # The cells' measures differ if a rate or a bound is varied.
        "figure": measures[0].name if len(set(measures)) == 1 else "Score",
        "unit": measures[0].unit if measures else None,
        "metric": metric,
    }
    main = pooled[ranking.best.number - 1] if ranking.best else None
    return Answer(figures, _conclusion(readings, rows, ranking, metric, max_loss), main)


def _read(cell: MatrixCell, saved: Saved | None) -> _Reading:
    if saved is None:
        return _Reading(cell, saved)
    scored = next((result for result in saved.summary.results if result.mode == "accuracy"), None)
    timed = [result for result in featured_results(saved.summary) if result.mode == "performance"]
    for measure, speed in saved.estimates([SCORE]).items():
        if measure.chosen_as and speed.value and not speed.invalid and not cell.failed:
            return _Reading(cell, saved, measure, speed, timed, scored)
    return _Reading(cell, saved, timed=timed, scored=scored)


def _quality_metric(readings: Sequence[_Reading]) -> tuple[str | None, Direction | None]:
    """Choose the first metric with a floor, or else the data set's first whose direction is known."""
    for reading in readings:
        if reading.scored and reading.scored.accuracy and reading.cell.scored:
            for metric in (*reading.cell.scored.config.accuracy, *reading.scored.accuracy):
                better = direction_of(metric, reading.scored.accuracy_better.get(metric))
                if better and metric in reading.scored.accuracy:
                    return metric, better
    return None, None


def _contender(reading: _Reading, metric: str | None, better: Direction | None) -> Contender:
    assert reading.speed and reading.speed.value and reading.measure
    value, scored = reading.speed.value, reading.scored
    quality = (scored.accuracy or {}).get(metric or "") if scored else None
    return Contender(
        number=reading.cell.number,
        speed=reading.speed,
        merit=1 / value if reading.measure.lower_is_better else value,
        quality=-quality if quality is not None and better == "lower" else quality,
        meets_floors=scored.valid if scored else reading.cell.scored is None,
    )


def _row(reading: _Reading, ranking: Ranking, metric: str | None, max_loss: float | None) -> Cell:
    cell, speed = reading.cell, reading.speed
    reason = _reason(reading)
    if any(each.number == cell.number for each in ranking.too_inaccurate):
        reason = f"Its {metric} is over {max_loss:g} from the most accurate cell's."
        if metric is None or metric not in ((reading.scored and reading.scored.accuracy) or {}):
            reason = "Its accuracy could not be scored. Give the data set labels, or remove --max-accuracy-loss."
    score = speed.value if speed else None
    if speed and reading.saved and (peak := reading.saved.summary.answer.get("peak_qps")):
        # A rate that is quoted must have held in every search.
        score = peak
    return Cell(
        values=cell.variant.typed,
        valid=reason is None,
        reason=reason,
        score=score,
        scores=speed.values if speed else [],
        accuracy=reading.scored.accuracy if reading.scored else None,
        peak_memory_bytes=max(filter(None, map(peak_memory_bytes, reading.timed)), default=None),
        cost_per_million=_mean_cost(reading.timed) if speed else None,
        on_frontier=any(each.number == cell.number for each in ranking.frontier),
        folder=cell.place,
    )


def _reason(reading: _Reading) -> str | None:
    if reading.cell.error:
        return str(reading.cell.error)
    for result in [*([reading.scored] if reading.scored else []), *reading.timed]:
        if not result.valid and result.reasons:
            return str(result.reasons[0])
    if reading.speed is None:
        return (reading.saved and reading.saved.summary.conclusion) or "It has not been measured yet."
    return None


def _mean_cost(results: Sequence[Result]) -> dict[str, float | None] | None:
    costs = [result.cost_per_million for result in results if result.cost_per_million]
    if not costs:
        return None
    of_tokens = [cost.output_tokens for cost in costs if cost.output_tokens]
    return {
        "samples": geometric_mean(cost.samples for cost in costs),
        "output_tokens": geometric_mean(of_tokens) if of_tokens else None,
    }


def _conclusion(
    readings: Sequence[_Reading], rows: Sequence[Cell], ranking: Ranking, metric: str | None, max_loss: float | None
) -> str:
    if ranking.best is None:
        return f"None of the {counted(len(rows), 'cell')} is valid. The first: {rows[0]['reason']}"
    best, row = readings[ranking.best.number - 1], rows[ranking.best.number - 1]
    assert best.measure and best.speed and row["score"]
    text = (
        f"The best of {counted(len(rows), 'cell')} is {best.cell.name}, at {figure(row['score'])} {best.measure.unit}"
    )
    if best.measure.percentile:
        text += f" at p{best.measure.percentile:g}"
    if bounds := saved_bounds(best.timed[0]):
        text += f" with {bounds_text(bounds)}"
    if row["accuracy"] and metric:
        text += f" and {metric} {row['accuracy'][metric]:.4g}"
    sentences = [f"{text}."]
    if ranking.ties:
        names = "; ".join(readings[tie.number - 1].cell.name for tie in ranking.ties)
        sentences.append(f"It ties within the noise with {names}. More --repeats may tell them apart.")
    elif len(best.speed.values) == 1 and len(rows) > 1:
        sentences.append("Each cell ran once, which does not show the noise between runs; --repeats does.")
    if invalid := sum(not each["valid"] for each in rows):
        sentences.append(f"{invalid} failed, or missed a floor or a bound.")
    if len({each.measure.percentile for each in readings if each.speed and each.measure}) > 1:
        sentences.append("The cells' scores are not all of one percentile, so the ranking favours the lower ones.")
    sentences += _cautions(readings, ranking, max_loss)
    if not metric:
        sentences.append("Accuracy was not measured.")
    elif max_loss is None and not (best.cell.scored and best.cell.scored.config.accuracy):
        sentences.append("No floor was set, so accuracy played no part in the choice.")
    return " ".join(sentences)


def _cautions(readings: Sequence[_Reading], ranking: Ranking, max_loss: float | None) -> Iterator[str]:
    answers = [each.scored.counts.ok for each in readings if each.scored and each.scored.counts]
    if ranking.too_inaccurate and max_loss and answers and min(answers) * max_loss < 100:
        yield f"With only {counted(min(answers), 'sample')}, a single answer can rule a cell out."
    runtimes = {each.cell.name: runtime for each in readings if (runtime := _runtime(each))}
    if len(set(runtimes.values())) > 1 and not {"model", "model.runtime"} & readings[0].cell.variant.typed.keys():
        chosen = "; ".join(f"{name} ran on {runtime}" for name, runtime in runtimes.items())
        yield f"The runtime differs too, unless model.runtime is set: {chosen}."


def _runtime(reading: _Reading) -> object:
    return (reading.timed[0].settings.get("model") or {}).get("runtime") if reading.timed else None
