"""`compare`: what differs between saved runs, and which differences are real."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import yaml

from loadstone.analysis.accuracy_changes import Accuracy, accuracies, judge_accuracy
from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.measures import (
    Measure,
    Noise,
    interval,
    measure_of,
    noise_between,
    noise_within,
    scaled_measure,
)
from loadstone.reports.curves import overlay_curves
from loadstone.reports.page import try_report
from loadstone.sdk.errors import InputError
from loadstone.store.folder import ResultFolder, check_destination
from loadstone.store.saved import Saved, read_records, read_saved
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Result, Summary
from loadstone.trial.spec import SWEEP

# These follow from a calibration, and so differ between any two runs.
_INCIDENTAL = ("calibrated_rate", "expected_qps", "expected_latency_ms", "seeds", "min_queries", "max_in_flight")
_BRACKET = "the search's bracket"
_UNJUDGED = ("missing", "not in the baseline", "invalid", "cannot be judged")


@dataclass
class _Figure:
    values: list[float] = field(default_factory=list)
    noise: Noise | None = None
    invalid: bool = False
    basis: str = "repeats"
    accuracy: Accuracy | None = None
    # Of a sweep's point at a set rate: whether it fell behind, and the rate that it answered.
    overloaded: bool = False
    throughput: "tuple[Measure, _Figure] | None" = None


def compare_runs(
    folders: Sequence[Path], max_regression: float | None, out: Path | None, overwrite: bool, progress: Progress
) -> Summary:
    if len(folders) < 2:
        raise InputError("compare needs two or more result folders. Name the baseline first.")
    runs = dict(zip(_labels(folders), map(read_saved, folders), strict=True))
    if out:
        if any(folder.resolve().is_relative_to(out.resolve()) for folder in folders):
            raise InputError(f"--out {out} holds a run that is being compared. Choose another.")
        check_destination(out, overwrite=overwrite)
    (_, baseline), *others = ((label, _figures(saved)) for label, saved in runs.items())
    changes = [
        {"run": label, **change} for label, found in others for change in _changes(baseline, found, max_regression)
    ]
    failures = [change for change in changes if change["fails"]]
    unsound = [label for label, saved in runs.items() if not saved.summary.valid]
    passed = max_regression is None or (bool(changes) and not failures and not unsound)
    figures = {
        "runs": list(runs),
        "differences": _differences(runs),
        "changes": changes,
        "curves": overlay_curves(runs),
    }
    results = ResultFolder("compare", out, "compare")
    summary = results.finish(passed, _conclusion(changes, failures, unsound, max_regression), figures)
    try_report(results.path, progress.warn)
    progress.summary(summary)
    return summary


def _labels(folders: Sequence[Path]) -> list[str]:
    names = [folder.resolve().name for folder in folders]
    return names if len(set(names)) == len(names) else [f"{number}: {path}" for number, path in enumerate(folders, 1)]


def _figures(saved: Saved) -> dict[Measure, _Figure]:
    summary, found = saved.summary, dict[Measure, _Figure]()
    if summary.command == "search" or summary.answer.get("scenario") == "Server":
        return _peak(summary)
    for result, folder in saved.each():
        # An audit's runs are no repeats, and neither are a tuning's losers.
        if result.purpose or (summary.command == "tune" and not _is_tuned(result, summary)):
            continue
        if result.mode == "accuracy":
            if not result.accuracy:
                found[Measure(f"{result.scenario} accuracy", "%")] = _Figure(invalid=True)
            for accuracy in accuracies(result):
                measure = Measure(f"{result.scenario} {accuracy.metric}", accuracy.unit)
                found[measure] = _Figure([accuracy.score], invalid=not result.valid, accuracy=accuracy)
            continue
        measure, value = measure_of(result)
        if summary.command == "scale":
            measure = scaled_measure(measure, len(result.nodes))
        figure = found.setdefault(measure, _Figure())
        _add_value(figure, measure, value, result, folder)
        if result.scenario == SWEEP and (qps := result.settings.get("qps")):
            figure.overloaded |= is_past_knee(result)
            rate = Measure(f"Throughput at {qps:g} queries/s", "samples/s")
            figure.throughput = figure.throughput or (rate, _Figure())
            _add_value(figure.throughput[1], rate, result.throughput, result, folder)
    return found


def _add_value(figure: _Figure, measure: Measure, value: float | None, result: Result, folder: Path) -> None:
    figure.invalid |= not (result.valid or (result.scenario == SWEEP and is_past_knee(result)))
    if not value:
        return
    figure.values.append(value)
    if len(figure.values) > 1:
        figure.noise, figure.basis = noise_between(figure.values), "repeats"
    elif records := read_records(folder):
        figure.noise = noise_within(measure, records, per_query=result.scenario == "MultiStream")
        figure.basis = "within one run"


def _changes(
    baseline: dict[Measure, _Figure], found: dict[Measure, _Figure], limit: float | None
) -> Iterator[dict[str, Any]]:
    for measure in baseline | found:
        before, after = baseline.get(measure), found.get(measure)
        if before and after and before.overloaded and before.throughput and after.throughput:
            # Its latency climbs for as long as the point lasts, so the limit applies to the answered rate.
            (rate, old_rate), (_, new_rate) = before.throughput, after.throughput
            yield _change(measure, before, after, None)
            yield _change(rate, old_rate, new_rate, limit)
        else:
            yield _change(measure, before, after, limit)


def _change(measure: Measure, before: _Figure | None, after: _Figure | None, limit: float | None) -> dict[str, Any]:
    old, new = (_middle(figure) for figure in (before, after))
    change = {"name": measure.name, "unit": measure.unit, "baseline": old, "value": new, "change_percent": None}
    change |= {"noise_percent": None, "noise_from": None, "note": None, "fails": limit is not None}
    if before is None or after is None:
        # Something new takes nothing away.
        return change | ({"verdict": "missing"} if before else {"verdict": "not in the baseline", "fails": False})
    if before.invalid or after.invalid:
        return change | {"verdict": "invalid"}
    if before.accuracy and after.accuracy:
        judged = judge_accuracy(before.accuracy, after.accuracy, limit)
        return change | asdict(judged) | {"noise_from": "the number of answers"}
    if not old or new is None:
        return change | {"verdict": "invalid"}
    change["change_percent"] = percent = 100 * (new / old - 1)
    if before.noise is None or after.noise is None:
        return change | {"verdict": "cannot be judged", "noise_from": (after if before.noise else before).basis}
    # The interval is even about the ratio's logarithm, and not about the ratio.
    reach = math.exp(min(20, interval(before.noise, after.noise)))
    sign = 1 if measure.percentile else -1
    least, most = sorted(sign * 100 * (end - 1) for end in (new / old / reach, new / old * reach))
    verdict = "worse" if least > 0 else "better" if most < 0 else "within noise" if reach > 1 else "same"
    if fails := limit is not None and most > limit:
        verdict = "regression" if least > 0 and sign * percent > (limit or 0) else "too noisy to decide"
    return change | {
        "verdict": verdict,
        "fails": fails,
        "noise_percent": 100 * (reach - 1),
        "noise_from": max(before.basis, after.basis),
    }


def _peak(summary: Summary) -> dict[Measure, _Figure]:
    """It lies in the stated interval, or else between a pass and a failure. With no upper end it cannot be judged."""
    peak = summary.answer.get("peak_qps") or summary.answer.get("best_qps")
    low, high = summary.answer.get("peak_interval_qps") or (peak, summary.answer.get("lowest_failing_qps"))
    settings = summary.results[-1].settings if summary.results else {}
    bound = f" with p{settings['percentile']:g} in {settings['latency_bound_ms']:g} ms" if settings else ""
    noise = Noise(math.log(high / low) ** 2 / 12, 60) if low and high else None
    return {Measure(f"Peak rate{bound}", "samples/s"): _Figure([peak] if peak else [], noise, not peak, _BRACKET)}


def _is_tuned(result: Result, summary: Summary) -> bool:
    best = summary.answer.get("engine", {})
    return all(result.settings["engine"].get(key, value) == value for key, value in best.items())


def _middle(figure: _Figure | None) -> float | None:
    if figure is None or not figure.values:
        return None
    return figure.values[0] if len(figure.values) == 1 else geometric_mean(figure.values)


def _differences(runs: Mapping[str, Saved]) -> dict[str, list[Any]]:
    facts = [dict(_facts(saved)) for saved in runs.values()]
    keys = dict.fromkeys(key for known in facts for key in known)
    shared = [key for key in keys if sum(key in known for known in facts) > 1 or key.startswith("machine")]
    return {key: values for key in shared if len(set(map(str, values := [known.get(key) for known in facts]))) > 1}


def _facts(saved: Saved) -> Iterator[tuple[str, Any]]:
    yield from _flattened("machine", saved.system)
    yield from _flattened("model", (yaml.safe_load(saved.config) or {}).get("model", {}))
    for result in saved.summary.results:
        yield from (
            (f"{name} fingerprint", (result.fingerprints.get(name) or "")[:12]) for name in ("dataset", "model")
        )
        settings = dict(result.settings)
        yield "target", "nodes" if result.nodes else "in process"
        yield from _flattened("model", settings.pop("model", {}))
        if result.mode == "performance":
            if saved.summary.command != "run":
                settings = {
                    key: value for key, value in settings.items() if key not in ("qps", "concurrency", "requests")
                }
            yield from _flattened(result.scenario, settings)


def _flattened(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield prefix, value
        return
    for key, inner in value.items():
        if key not in _INCIDENTAL:
            yield from _flattened(f"{prefix}.{key}", inner)


def _conclusion(
    changes: list[dict[str, Any]], failures: list[dict[str, Any]], unsound: list[str], limit: float | None
) -> str:
    real = sum(change["verdict"] in ("better", "worse", "regression", "changed") for change in changes)
    judged = sum(change["verdict"] not in _UNJUDGED for change in changes)
    sentences = [f"{real} of {judged} comparable figures differ by more than their noise."]
    sentences += [f"The run {label} is invalid." for label in unsound]
    sentences += [f"{change['name']} of {change['run']}: {change['verdict']}." for change in failures]
    sentences += [f"{change['name']} of {change['run']}: {change['note']}." for change in changes if change["note"]]
    if limit is not None and changes and not failures and not unsound:
        sentences.append(f"None is worse by over {limit:g}%.")
    if any(change["verdict"] == "missing" and "queries/s" in change["name"] for change in changes):
        sentences.append("Latency under load is compared only at equal rates, so give both runs the same --qps.")
    if any(change["noise_from"] == _BRACKET and change["fails"] for change in changes):
        sentences.append("A peak needs a failing rate just above it: search with a finer --precision and no --max-qps.")
    if any(change["noise_from"] == "within one run" for change in changes):
        sentences.append("A single run shows only its own unsteadiness, and not the noise between runs.")
    return " ".join(sentences)
