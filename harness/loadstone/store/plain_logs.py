"""Reads a folder that has only LoadGen's logs, as another harness writes them and MLCommons publishes them."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadstone.analysis import figures
from loadstone.rules.benchmarks import benchmark_of_model, benchmarks_in
from loadstone.rules.rounds import LATEST_ROUND, ROUNDS, round_with_seed
from loadstone.rules.scenarios import LOADGEN_SCENARIOS, Scenario, scenario_named
from loadstone.sdk.errors import InputError
from loadstone.sdk.text_files import read_text
from loadstone.store.layout import SUMMARY
from loadstone.trial.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log
from loadstone.trial.result import Counts, Reason, Result, Score, Summary, Tokens

_LOGS_ONLY = (
    "This is read from LoadGen's logs alone. They do not show failed samples, which LoadGen counts as answered."
)
_UNSCORED = (
    "No accuracy was read. That needs the scorer's accuracy.txt, in MODEL/SCENARIO/accuracy, "
    "where MODEL is the benchmark's name."
)
_AUDIT = re.compile(r"TEST\d+|compliance")
# A tree's results lie this far beneath its top, at the most.
_DEEPEST = 8


@dataclass(frozen=True)
class PlainLogs:
    summary: Summary
    folders: list[Path]
    # What is known of these, under the keys of config.yaml and system.json.
    config: dict[str, Any]
    system: dict[str, Any]


def has_logs(folder: Path) -> bool:
    return bool(_log_folders(folder))


def read_plain_logs(folder: Path) -> PlainLogs:
    folders = _log_folders(folder)
    logs = [_read_log(each) for each in folders]
    # In a tree, the path runs results/SYSTEM/MODEL/SCENARIO.
    place = next((up for up in folders[0].resolve().parents if _in_results(up)), None)
    results = [_result(each, log, _model_of(each)) for each, log in zip(folders, logs, strict=True)]
    _check_one_system(folder, folders, results)
    system: dict[str, Any] = {"packages": {"mlcommons-loadgen": str(logs[0].values.get("loadgen_version")).split()[0]}}
    if place:
        system |= _system(place.parents[2] / "systems" / f"{place.parent.name}.json")
    summary = Summary(
        command="run",
        valid=all(result.valid for result in results),
        folder=folder,
        results=results,
        date=min((result.date for result in results if result.date), default=None),
        label=place.parent.name if place else None,
    )
    name = place.name if place else str(logs[0].values.get("sut_name") or folder.resolve().name)
    return PlainLogs(summary, folders, {"model": {"name": name}}, system)


def _log_folders(folder: Path, depth: int = 0) -> list[Path]:
    if (folder / DETAIL_LOG).is_file():
        return [folder]
    # Our own results are opened by naming them, since their logs include calibrations and probes.
    if depth == _DEEPEST or not folder.is_dir() or (folder / SUMMARY).exists() or folder.name == "trials":
        return []
    inner = [each for each in sorted(folder.iterdir()) if not each.is_symlink() and not _AUDIT.fullmatch(each.name)]
    return [found for each in inner if not each.name.startswith(".") for found in _log_folders(each, depth + 1)]


def _in_results(folder: Path) -> bool:
    return folder.parent.parent.name == "results" and (folder.parent.parent.parent / "systems").is_dir()


def _model_of(folder: Path) -> str | None:
    """Give the name of the folder above the scenario's, which is the model's even outside a tree."""
    scenarios = {scenario.name.lower() for scenario in LOADGEN_SCENARIOS} | {"interactive"}
    return next((up.parent.name for up in folder.resolve().parents if up.name.lower() in scenarios), None)


def _read_log(folder: Path) -> DetailLog:
    try:
        log = read_detail_log(folder)
    except OSError as error:
        raise InputError(f"{folder / DETAIL_LOG} cannot be read ({error.strerror}). Copy it again.") from error
    if log.values.get("effective_scenario") not in [scenario.name for scenario in LOADGEN_SCENARIOS]:
        raise InputError(
            f"{folder / DETAIL_LOG} names no scenario. It may be cut short, saved in another encoding than UTF-8, or "
            "from before MLPerf v1.0. Copy it again, as LoadGen wrote it."
        )
    return log


def _check_one_system(folder: Path, folders: list[Path], results: list[Result]) -> None:
    """Refuse logs that would pass for repeats and are not. Those of one run's `run_1`, `run_2` and so on are."""
    runs = {
        (each.parent if each.name.startswith("run_") else each): (result.scenario, result.mode)
        for each, result in zip(folders, results, strict=True)
    }
    models = {up for each in folders for up in each.resolve().parents if _in_results(up)}
    if len(models) > 1 or max(Counter(runs.values()).values()) > 1:
        choices = sorted(map(str, models if len(models) > 1 else runs))
        raise InputError(f"{folder} holds the logs of {len(choices)} runs. Name one, such as {choices[0]}.")


def _result(folder: Path, log: DetailLog, model: str | None) -> Result:
    scenario = scenario_named(log.values["effective_scenario"])
    known: dict[str, Any] = {
        "scenario": scenario.name,
        "status": "complete",
        "date": str(log.values.get("test_datetime") or "") or None,
        "warnings": [_LOGS_ONLY],
        "settings": _settings(scenario, log),
    }
    reasons = [
        Reason(code="loadgen_error", message=f"LoadGen logged an error: {error}", fix=f"See {DETAIL_LOG}.")
        for error in list(dict.fromkeys(log.errors))[:3]
    ]
    if log.values.get("effective_test_mode") == "AccuracyOnly":
        samples = int(log.number("qsl_reported_total_count"))
        accuracy = _accuracy(folder / "accuracy.txt", log, model)
        if accuracy is None:
            known["warnings"].append(_UNSCORED)
        counts = Counts(issued=samples, ok=samples, failed=0)
        return Result(mode="accuracy", valid=not reasons, reasons=reasons, accuracy=accuracy, counts=counts, **known)
    if log.values.get("result_validity") != "VALID":
        why = log.values.get("result_invalid_reason", "its log has no verdict")
        reasons.append(
            Reason(code="loadgen_invalid", message=f"LoadGen found the run invalid: {why}", fix="Run it again.")
        )
    latency = _milliseconds(log, per_query=scenario.grouped)
    samples = int(log.number("result_query_count") * log.number("effective_samples_per_query"))
    score = _score(scenario, log)
    if not (score and score.value > 0) and not reasons:
        message = f"The log calls the run valid, but has no score for {scenario.name}."
        reasons.append(Reason(code="loadgen_invalid", message=message, fix="Copy it again, as LoadGen wrote it."))
    return Result(
        mode="performance",
        valid=not reasons,
        reasons=reasons,
        score=score,
        counts=Counts(issued=samples, ok=samples, failed=0) if samples else None,
        throughput=score.value if score and score.unit == "samples/s" else None,
        latency_ms=latency,
        latency_source="loadgen" if latency else None,
        ttft_ms=_token_times(log, "result_first_token_{:.2f}_percentile_latency_ns"),
        tpot_ms=_token_times(log, "result_time_per_output_token_{:.2f}_percentile_ns"),
        tokens=_tokens(log),
        **known,
    )


def _settings(scenario: Scenario, log: DetailLog) -> dict[str, object]:
    settings: dict[str, object] = {
        "min_duration_s": log.number("effective_min_duration_ms") / 1000,
        "percentile": None
        if scenario.all_at_once
        else round(100 * log.number("effective_target_latency_percentile"), 6),
        "samples_per_query": None if scenario.all_at_once else log.number("effective_samples_per_query"),
        "total_samples": log.number("qsl_reported_total_count"),
        "performance_samples": log.number("effective_performance_sample_count"),
    }
    if scenario.chosen_load:
        settings["qps"] = log.number("effective_target_qps")
        # Where LoadGen times tokens, it ignores the bound on the whole latency.
        keys = {"latency": "effective_target_latency_ns"}
        if log.values.get("requested_use_token_latencies"):
            keys = {"ttft": "requested_server_ttft_latency", "tpot": "requested_server_tpot_latency"}
        settings |= {f"{figure}_bound_ms": log.number(key) / 1e6 or None for figure, key in keys.items()}
    return settings


def _score(scenario: Scenario, log: DetailLog) -> Score | None:
    key, scale = figures.SCORE_KEYS[scenario.name]
    if not scenario.closed_loop:
        name = "throughput" if scenario.all_at_once else "completed rate"
        return Score(name=name, value=value, unit="samples/s") if (value := log.number(key)) else None
    percent = 100 * log.number("effective_target_latency_percentile")
    name = f"p{percent:g} latency, early-stopping estimate"
    # The estimate is missing from older logs, and is of the first token's time where tokens were timed.
    if not log.number(key) or log.values.get("requested_use_token_latencies"):
        scope = "per_query_" if scenario.grouped else ""
        name, key = f"p{percent:g} latency", f"result_{percent:.2f}_percentile_{scope}latency_ns"
    return Score(name=name, value=value / scale, unit="ms") if (value := log.number(key)) else None


def _milliseconds(log: DetailLog, *, per_query: bool) -> dict[str, float] | None:
    try:
        return figures.loadgen_latency_ms(log, per_query=per_query)
    except (KeyError, TypeError):
        return None


def _token_times(log: DetailLog, key: str) -> dict[str, float] | None:
    times = {f"p{percent}": log.number(key.format(percent)) / 1e6 for percent in figures.PERCENTILES}
    return times if all(times.values()) else None


def _tokens(log: DetailLog) -> Tokens | None:
    rate = log.number("result_tokens_per_second") or log.number("result_completed_tokens_per_second")
    unknown = dict.fromkeys(Tokens.model_fields)
    return Tokens.model_validate(unknown | {"output_per_second": rate}) if rate else None


def _accuracy(file: Path, log: DetailLog, model: str | None) -> dict[str, float] | None:
    """Read the scores that the benchmark's scorer printed. Only the path says which benchmark it is."""
    round_name = round_with_seed(log.values.get("effective_qsl_rng_seed"))
    round_name = round_name if round_name in ROUNDS else LATEST_ROUND
    benchmark = benchmarks_in(round_name).get(benchmark_of_model(model or "", {}, round_name))
    if benchmark is None or not file.is_file():
        return None
    text = read_text(file)
    return {rule.name: values[0] for rule in benchmark.scores if (values := rule.values_in(text))} or None


def _system(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        stated = json.loads(file.read_bytes())
        count = min(1024, int(stated.get("accelerators_per_node") or 0))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{file} cannot be read ({error}). Copy it again.") from error
    return {
        "name": stated.get("system_name"),
        "os": stated.get("operating_system"),
        "cpu": {"model": stated.get("host_processor_model_name")},
        "gpus": [{"name": stated.get("accelerator_model_name")}] * count,
        "framework": stated.get("framework"),
    }
