"""Checks a result that MLCommons' endpoints client made, which has JSON reports in place of LoadGen's logs."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from pydantic import JsonValue

from loadstone.rules.audits import COMPLIANCE_TESTS
from loadstone.rules.requirements import ONLINE_SCENARIOS, Benchmark
from loadstone.rules.scenarios import OFFLINE, SERVER
from loadstone.submission.findings import text_of
from loadstone.submission.submitted_result import SubmittedResult
from loadstone.trial.loadgen_logs import DETAIL_LOG, finite_number

_PERFORMANCE_REPORT = "performance/result_summary.json"
_ACCURACY_REPORT = "accuracy/accuracy_results.json"
# The `type` that the client's config has in each scenario.
_CONFIG_TYPES = {OFFLINE: "offline", SERVER: "online"}


def is_endpoints_result(folder: Path) -> bool:
    logged = any((folder / run / DETAIL_LOG).exists() for run in ("performance/run_1", "accuracy"))
    return not logged and any((folder / report).exists() for report in (_PERFORMANCE_REPORT, _ACCURACY_REPORT))


def check_endpoints_result(result: SubmittedResult) -> None:
    if not (benchmark := result.benchmark):
        return
    if not (result.round.allows_endpoints and benchmark.allows_endpoints):
        message = f"In {result.round.name}, {benchmark.name} cannot be run by the endpoints client."
        result.findings.add("wrong_log", result.folder, message, "Run it with LoadGen.")
        return
    _check_config(result, benchmark)
    if report := result.findings.read_object(result.folder / _PERFORMANCE_REPORT):
        _check_performance(result, benchmark, report)
        _check_audits(result, benchmark, report)
    if report := result.findings.read_object(result.folder / _ACCURACY_REPORT):
        _check_accuracy(result, benchmark, report)
    result.check_media()


def _check_config(result: SubmittedResult, benchmark: Benchmark) -> None:
    file = min(result.folder.glob("config.y*ml"), default=result.folder / "config.yaml")
    if not result.findings.require(file):
        return
    try:
        config = yaml.safe_load(text_of(file))
    except (yaml.YAMLError, ValueError, RecursionError):
        result.findings.add("unreadable", file, "It is not YAML.", "Restore it.")
        return
    kind = str(_at(config, "type")).lower()
    wanted = _CONFIG_TYPES.get(result.scenario)
    if wanted and kind != wanted:
        result.findings.add("wrong_log", file, f"Its type is {kind}, not {wanted}.", result.rerun_advice)
    runtime, seeds = _at(config, "settings", "runtime"), result.round.seeds
    used = _at(runtime, "dataloader_random_seed"), _at(runtime, "scheduler_random_seed")
    if used != (seeds.sample_index_rng_seed, seeds.schedule_rng_seed):
        result.findings.add("seeds", file, f"Its seeds are not those of {result.round.name}.", result.rerun_advice)
    if (seconds := _number(runtime, "min_duration_ms") / 1000) < benchmark.min_duration:
        message = f"It needs {benchmark.min_duration:g} s, and has {seconds:.4g}."
        result.findings.add("too_short", file, message, result.rerun_advice)


def _check_performance(result: SubmittedResult, benchmark: Benchmark, report: dict[str, JsonValue]) -> None:
    file = result.folder / _PERFORMANCE_REPORT
    issued, failed = _number(report, "n_samples_issued"), _number(report, "n_samples_failed")
    if failed or not issued or report.get("complete") is False:
        fault = f"{failed:,.0f} of its {issued:,.0f} samples failed." if failed else "The run did not complete."
        result.findings.add("invalid", file, fault, result.rerun_advice)
    if (seconds := _number(report, "duration_ns") / 1e9) < (least := benchmark.min_duration):
        # The client stops at a count of samples, and MLCommons has published runs a third as long as this.
        result.findings.warn("too_short", file, f"It needs {least:g} s, and has {seconds:.4g}.", result.rerun_advice)
    if result.scenario not in ONLINE_SCENARIOS:
        return
    latency, first_token, per_token = (
        _number(report, name, "early_stopping_percentiles", "99.0") for name in ("latency", "ttft", "tpot")
    )
    if benchmark.token_bounds is not None:
        result.check_token_times(file, result.scenario, first_token, per_token)
    elif not 0 < latency / 1e9 <= benchmark.server_bound:
        measured = f"{latency / 1e9:.4g} s" if latency else "not reported"
        message = f"Its p99 latency is {measured}, and may be at most {benchmark.server_bound:g} s."
        result.findings.add("latency", file, message, "Run it again at a lower rate.")


def _check_audits(result: SubmittedResult, benchmark: Benchmark, report: dict[str, JsonValue]) -> None:
    """Check the compliance tests, which MLCommons' checker asks of these results in the open division too."""
    for test in benchmark.audits:
        if test == "TEST09":
            least, most = benchmark.reply_tokens
            if not least <= (tokens := _number(report, "output_sequence_lengths", "avg")) <= most:
                message = f"Its replies average {tokens:.6g} tokens, and TEST09 allows {least:g} to {most:g}."
                result.findings.add("audit", result.folder / _PERFORMANCE_REPORT, message, result.rerun_advice)
            continue
        name = COMPLIANCE_TESTS[test].endpoints_name
        file = result.folder / f"audit/audit_{name}.json"
        # The other tests are optional, but must pass if they are there.
        if test != "TEST04" and not file.exists():
            continue
        verdict = result.findings.read_object(file)
        if verdict and not (verdict.get("test") == name and verdict.get("passed")):
            result.findings.add("audit", file, f"It does not say that {test} passed.", result.rerun_advice)


def _check_accuracy(result: SubmittedResult, benchmark: Benchmark, report: dict[str, JsonValue]) -> None:
    file, listed = result.folder / _ACCURACY_REPORT, report.get("accuracy_scores")
    entries = listed if isinstance(listed, list) else []
    parts = [part for part in entries if _at(part, "dataset_type") in (None, "accuracy")]
    counts = (_number(part, "total_samples") or _number(part, "response_counts", "issued") for part in parts)
    result.check_coverage(file, sum(counts))
    scores = [score for part in parts if (score := _at(part, "score")) is not None]
    if not scores:
        result.findings.add("metric", file, "It has no score.", "Score the run again.")
    elif result.closed:
        _check_floor(result, benchmark, file, scores)


def _check_floor(result: SubmittedResult, benchmark: Benchmark, file: Path, scores: Sequence[JsonValue]) -> None:
    rule, enforced = benchmark.scores[0], benchmark.endpoints_floor_checked
    value = _as_float(_at(scores[0], rule.name) if isinstance(scores[0], dict) else scores[0])
    if value is None:
        result.findings.add("metric", file, f"It has no {rule.name}.", "Score the run again.", refuse=enforced)
        return
    if len(scores) > 1 and not enforced:
        result.findings.warn("unchecked", file, "A score in several parts is not checked.", "Set it beside the floor.")
    else:
        # Some of the client's scorers give a fraction where the floor is a percentage.
        result.check_score(file, rule, 100 * value if value <= 1 < rule.least else value, refuse=enforced)


def _as_float(score: JsonValue) -> float | None:
    """Read a number, which may be written as text. Anything else gives None."""
    if not isinstance(score, str | int | float):
        return None
    try:
        return float(score)
    except (ValueError, OverflowError):
        return None


def _at(value: JsonValue, *keys: str) -> JsonValue:
    """Follow the keys into nested objects, and return None where one is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(value: JsonValue, *keys: str) -> float:
    return finite_number(_at(value, *keys))
