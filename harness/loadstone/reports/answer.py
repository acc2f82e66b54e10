"""Puts a command's answer into words, where its procedure left no conclusion."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from loadstone.analysis.bounds import bounds_text, saved_bounds
from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.stages import heaviest_stage
from loadstone.reports.featured import featured_results
from loadstone.reports.table import headline
from loadstone.rules.scenarios import MULTI_STREAM, OFFLINE, SERVER, SINGLE_STREAM, scenario_named
from loadstone.sdk.bound import Bound
from loadstone.sdk.units import counted, figure, rough_duration
from loadstone.trial.result import Result, Summary

# The most telling comes first.
_ORDER = [scenario.name for scenario in (SERVER, OFFLINE, SINGLE_STREAM, MULTI_STREAM)]
NO_BOUND = "No bound was set, so nothing here says that this is fast enough."


@dataclass(frozen=True)
class Answer:
    sentence: str
    # What else must be read with it.
    rest: str
    # `good` only if something was required and was met.
    tone: Literal["good", "bad", "plain"]


def answer_of(summary: Summary, model: str = "the model") -> Answer:
    text = summary.conclusion or ""
    if not text or summary.command == "profile":
        text = " ".join([*_sentences(summary, model), text]).strip()
    text = re.sub("^the ", "The ", text)
    sentence, *rest = re.split(r"(?<=[.;]) (?=\S)", text, maxsplit=1)
    if sentence.endswith(";"):
        sentence, rest = f"{sentence[:-1]}.", [part[0].upper() + part[1:] for part in rest]
    timed = [result for result in summary.results if result.mode == "performance"]
    bounded = any(map(saved_bounds, timed))
    if timed and not bounded and summary.command not in ("profile", "audit", "submit"):
        rest.append(NO_BOUND)
    judged = bounded or summary.answer.get("outcome") or summary.command in ("audit", "submit")
    if not summary.valid:
        return Answer(sentence, " ".join(rest), "plain" if summary.answer.get("repeats_needed") else "bad")
    return Answer(sentence, " ".join(rest), "good" if judged else "plain")


def leading_result(results: Sequence[Result]) -> Result | None:
    """Pick the timed result that the answer opens with."""
    timed = [result for result in results if result.mode == "performance" and not result.purpose]
    return min(timed, key=lambda result: (result.valid, _place(result.scenario)), default=None)


def _place(scenario: str) -> int:
    return _ORDER.index(scenario) if scenario in _ORDER else len(_ORDER)


def _sentences(summary: Summary, model: str) -> Iterator[str]:
    results = featured_results(summary)
    failed = next((result for result in results if not result.valid and not is_past_knee(result)), None)
    if summary.command == "profile":
        yield from _of_profile(summary, model)
    elif results and results[0].stages and all(result.score for result in results):
        yield from _of_stages(max(results, key=slowness_to_recover), model)
    elif not summary.valid:
        failed = failed or next((result for result in results if not result.valid), None)
        why = failed.reasons[0].message if failed and failed.reasons else "It did not run to its end."
        yield f"This {summary.command} of {model} is not valid: {why[:1].lower()}{why[1:]}"
    elif summary.command == "sweep" and results:
        yield from _of_sweep(results, model)
    elif summary.command == "audit":
        yield f"{model} passed {', '.join(dict.fromkeys(_audits(results)))}."
    else:
        yield from _of_run(results, model)


def _audits(results: Sequence[Result]) -> list[str]:
    return [result.purpose for result in results if result.purpose and result.audit is not None]


def _of_run(results: Sequence[Result], model: str) -> Iterator[str]:
    subject = model
    for scenario in sorted({result.scenario for result in results}, key=_place):
        repeats = [each for each in results if each.scenario == scenario and each.mode == "performance" and each.score]
        if repeats:
            middle = sorted(repeats, key=lambda result: result.score.value if result.score else 0)[len(repeats) // 2]
            among = f", as the median of {len(repeats)} runs" if len(repeats) > 1 else ""
            yield f"{subject} {_what_it_did(middle)}{among}."
            if subject == model and (cost := middle.cost_per_million):
                tokens = f", and a million output tokens {figure(cost.output_tokens)}" if cost.output_tokens else ""
                yield f"At that rate, a million samples cost {figure(cost.samples)}{tokens}."
            subject = "It"
    if scored := next((result for result in results if result.mode == "accuracy"), None):
        has_metric = set(scored.accuracy or ()) - {"coverage"}
        yield f"{subject} scored {headline(scored)}." if has_metric else f"{subject} has an accuracy run with no score."


def _what_it_did(result: Result) -> str:
    assert result.score
    scenario, score, bounds = scenario_named(result.scenario), result.score, saved_bounds(result)
    if scenario.all_at_once:
        return f"answered {figure(score.value)} {score.unit.replace('/s', ' a second')} in {scenario}"
    if scenario.closed_loop:
        percent = result.settings.get("percentile") or 0
        return f"answered {percent:g}% of {scenario} queries within {rough_duration(score.value / 1000)}"
    return f"held {figure(result.settings.get('qps') or score.value)} queries a second with {_joined(bounds)}"


def _of_sweep(points: Sequence[Result], model: str) -> Iterator[str]:
    kept_up = [point for point in points if point.valid and point.latency_ms and point.throughput]
    behind = [point for point in points if not point.valid and point.latency_ms and point.throughput]
    if kept_up:
        best = max(kept_up, key=lambda point: point.throughput or 0)
        clients = best.settings.get("concurrency")
        load = f"kept up with {figure(best.requested_qps or 0)} requests a second"
        if clients:
            load = f"answered {figure(best.throughput or 0)} requests a second from {counted(clients, 'client')}"
        yield f"{model} {load}, with a p99 of {_p99(best)}."
    if behind:
        first = min(behind, key=lambda point: point.requested_qps or 0)
        yield (
            f"{'It' if kept_up else model} was not seen to keep up with {figure(first.requested_qps or 0)} a second, "
            f"where it answered {figure(first.throughput or 0)} and the p99 was {_p99(first)}."
        )


def _p99(point: Result) -> str:
    return rough_duration((point.latency_ms or {})["p99"] / 1000)


def slowness_to_recover(result: Result) -> tuple[bool, float]:
    return not result.valid, result.recovery_s or 0


def _of_stages(result: Result, model: str) -> Iterator[str]:
    heaviest, bounds = heaviest_stage(result.stages), _joined(saved_bounds(result))
    spike = f"{rough_duration(heaviest.duration_s)} at {'up to ' if heaviest.to_qps is not None else ''}"
    spike += f"{figure(max(heaviest.qps, heaviest.to_qps or 0))} requests a second"
    if not result.valid:
        yield f"{model} did not end with {bounds}, after {spike}."
    elif all(stage.within_bounds is not False for stage in result.stages):
        yield f"{model} kept {bounds} in every stage, through {spike}."
    elif result.recovery_s is not None:
        yield f"After {spike}, {model} took {rough_duration(result.recovery_s)} to get back to {bounds}."
        if any(stage.within_bounds is False for stage in result.stages if stage.start_s < heaviest.start_s):
            yield "It also broke that in an earlier stage."
    else:
        yield f"{model} ended with {bounds}, after {spike}, but broke that in an earlier stage."
    if result.latency_ms:
        yield f"The slowest answer took {rough_duration(result.latency_ms['max'] / 1000)}."


def _of_profile(summary: Summary, model: str) -> Iterator[str]:
    answer = summary.answer
    if sizes := answer.get("standalone"):
        best = max(sizes, key=lambda size: size["items_per_s"])
        yield f"{model} is fastest in batches of {best['batch_size']}, at {figure(best['items_per_s'])} items a second."
    elif rows := answer.get("operators") or answer.get("layers"):
        yield f"{model} spends most in {rows[0]['name']}, which takes {figure(rows[0]['percent'])}% of its time."
    elif levels := answer.get("levels"):
        yield f"{model} takes {rough_duration(levels[0]['ms'] / 1000)} for a batch."
    else:
        yield f"The profile of {model} did not run to its end."


def _joined(bounds: Sequence[Bound]) -> str:
    return bounds_text(bounds) or "no bound"
