"""Checks LoadGen's logs of one result's performance and accuracy runs."""

import math
import re
from dataclasses import asdict
from pathlib import Path

from loadstone.analysis.figures import SCORE_KEYS
from loadstone.rules.audits import AUDIT_SETTINGS
from loadstone.rules.requirements import DERIVED_FROM, INTERACTIVE, Benchmark
from loadstone.rules.scenarios import SERVER, Scenario, scenario_named
from loadstone.submission.findings import text_of
from loadstone.submission.layout import IGNORED_FILES
from loadstone.submission.submitted_result import SubmittedResult
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DETAIL_LOG, SUMMARY_LOG, DetailLog

_MOST_LOG_BYTES = 10240
_RUN_FILES = {DETAIL_LOG, SUMMARY_LOG, ACCURACY_LOG, *IGNORED_FILES}
_POWER_LOG = "spl.txt"
_SAMPLED_REPLIES = "effective_accuracy_log_sampling_target"
_MOST_ERRORS_SHOWN = 3


def check_runs(result: SubmittedResult) -> DetailLog | None:
    """Check the performance and accuracy runs, and return the log of the first."""
    folder = result.folder / "performance"
    if reference := check_timed_run(result, folder / "run_1"):
        message = "It ran under an audit's settings."
        if any(audit_settings_used(reference, "TEST04")):
            result.findings.add("audit", folder, message, result.rerun_advice)
        elif any(audit_settings_used(reference, "TEST01")):
            # Logging replies cannot speed a run up. MLCommons has published such runs, but no closed BERT or ResNet.
            result.findings.add("audit", folder, message, result.rerun_advice, refuse=result.strict and result.closed)
    if (folder / "power").exists():
        result.findings.warn("unchecked", folder / "power", "Power measurements are not checked.", "Add --checker.")
    _check_accuracy_run(result, result.folder / "accuracy", reference)
    _check_scores(result, result.folder / "accuracy/accuracy.txt")
    return reference


def audit_settings_used(log: DetailLog, test: str) -> list[bool]:
    """Say whether each of the test's settings was in effect."""
    return [bool(log.values.get(f"effective_{key}")) for key in AUDIT_SETTINGS[test]]


def logged_scenario(log: DetailLog) -> Scenario:
    return scenario_named(str(log.values.get("effective_scenario")))


def check_timed_run(result: SubmittedResult, folder: Path, *, audit: bool = False) -> DetailLog | None:
    """Check a performance run or a compliance test's run, and return its log."""
    _check_stray_files(result, folder, audit=audit)
    if not (log := _read_run(result, folder, refuse_errors=result.strict or not audit)):
        return None
    _check_mode(result, folder, log, "PerformanceOnly")
    _check_validity(result, folder, log)
    if any(log.values.get(f"effective_{key}") != seed for key, seed in asdict(result.round.seeds).items()):
        fix = f"Run it again with `rules: {result.round.name}`."
        result.findings.add("seeds", folder, f"Its seeds are not those of {result.round.name}.", fix)
    if result.benchmark:
        _check_size(result, result.benchmark, folder, log)
        _check_latency(result, result.benchmark, folder, log)
    return log


def check_reply_log(result: SubmittedResult, folder: Path, *, refuse: bool = True) -> None:
    file = folder / ACCURACY_LOG
    if not file.is_file() or not file.stat().st_size:
        result.findings.add("missing_file", file, "It is missing or empty.", "Restore it.", refuse=refuse)
    elif file.stat().st_size > _MOST_LOG_BYTES:
        fix = "Truncate a copy, and keep the whole outside the tree."
        result.findings.add("not_truncated", file, "It is over 10,240 bytes.", fix, refuse=refuse)
    elif "qsl_idx" not in text_of(file):
        result.findings.add("no_replies", file, "It holds no replies.", result.rerun_advice, refuse=refuse)


def _check_stray_files(result: SubmittedResult, folder: Path, *, audit: bool) -> None:
    for stray in sorted(path for path in folder.glob("*") if path.name not in _RUN_FILES):
        if audit or stray.name != _POWER_LOG:
            # Harnesses leave their own JSON and plots beside a result's logs. Other text could pass for a log.
            refuse = stray.is_file() and (audit or stray.suffix == ".txt")
            message = "A run's folder holds only LoadGen's logs."
            result.findings.add("stray_file", stray, message, "Remove it.", refuse=refuse)


def _check_validity(result: SubmittedResult, folder: Path, log: DetailLog) -> None:
    ran, summary = logged_scenario(log), text_of(folder / SUMMARY_LOG)
    # Offline has no early stopping, so its log need not mention it.
    enough_queries = log.values.get("early_stopping_met", ran.all_at_once)
    if log.values.get("result_validity") != "VALID" or not enough_queries or "INVALID" in summary:
        result.findings.add("invalid", folder, "LoadGen did not find this run valid.", result.rerun_advice)
    elif summary and not re.search(rf"(?s)Scenario *: {re.escape(ran.name)}\b.*Result is *: VALID", summary):
        message = "It is not the summary of the run beside it."
        result.findings.add("wrong_log", folder / SUMMARY_LOG, message, result.rerun_advice)
    elif ran.name in SCORE_KEYS:
        key, _ = SCORE_KEYS[ran.name]
        if log.number(key) <= 0:
            result.findings.add("invalid", folder, f"Its log has no {key}.", result.rerun_advice)


def _read_run(result: SubmittedResult, folder: Path, *, refuse_errors: bool = True) -> DetailLog | None:
    result.findings.require(folder / SUMMARY_LOG)
    if not (log := result.findings.read_log(folder)):
        return None
    allowed = [SERVER if result.scenario == INTERACTIVE else result.scenario]
    if result.system.system_type != "datacenter":
        allowed += DERIVED_FROM.get(result.scenario, ())
    if (ran := logged_scenario(log)) not in allowed:
        result.findings.add("wrong_log", folder, f"Its scenario is {ran}, not {allowed[0]}.", result.rerun_advice)
    for error in list(dict.fromkeys(log.errors))[:_MOST_ERRORS_SHOWN]:
        message = f"The detail log has an error: {error[:200]}."
        result.findings.add("log_error", folder, message, result.rerun_advice, refuse=refuse_errors)
    result.check_network_name(folder, log.values.get("sut_name"))
    return log


def _check_mode(result: SubmittedResult, folder: Path, log: DetailLog, wanted: str) -> None:
    if (mode := log.values.get("effective_test_mode")) != wanted:
        result.findings.add("wrong_log", folder, f"Its test_mode is {mode}, not {wanted}.", result.rerun_advice)


def _check_size(result: SubmittedResult, benchmark: Benchmark, folder: Path, log: DetailLog) -> None:
    seconds = min(log.number("effective_min_duration_ms"), log.last_ms) / 1000
    if seconds < benchmark.min_duration:
        message = f"It needs {benchmark.min_duration:g} s, and has {seconds:.4g} of min_duration."
        result.findings.add("too_short", folder, message, result.rerun_advice)
    counts = {"effective_performance_sample_count": benchmark.performance_samples}
    if result.strict:
        counts["qsl_reported_total_count"] = benchmark.samples
    if logged_scenario(log).all_at_once and result.closed:
        counts["effective_samples_per_query"] = benchmark.offline_samples
    for key, least in counts.items():
        if (count := log.number(key)) < least:
            message = f"{key} is {count:,.0f}, under {least:,}."
            result.findings.add("sample_count", folder, message, "Run it on the whole data set.")


def _check_latency(result: SubmittedResult, benchmark: Benchmark, folder: Path, log: DetailLog) -> None:
    ran = logged_scenario(log)
    exact = {}
    if ran in benchmark.percentiles:
        exact["target_latency_percentile"] = benchmark.percentiles[ran] / 100
    if ran.grouped:
        exact["samples_per_query"] = benchmark.samples_per_query
    for key, wanted in exact.items():
        if not math.isclose(value := log.number(f"effective_{key}"), wanted):
            result.findings.add("settings", folder, f"{key} is {value:g}, not {wanted:g}.", result.rerun_advice)
    bound, most = log.number("effective_target_latency_ns") / 1e9, benchmark.server_bound
    if ran == SERVER and bound > most and (result.closed or benchmark.bound_checked_in_open):
        result.findings.add("settings", folder, f"Its bound is {bound:g} s, over {most:g}.", result.rerun_advice)
    if benchmark.token_bounds is not None and not log.values.get("requested_use_token_latencies"):
        result.findings.add("settings", folder, "Its tokens were not timed.", "Run it again with use_token_latencies.")
    elif ran == SERVER:
        result.check_token_times(
            folder,
            # MLCommons holds an Interactive run of LoadGen only to Server's bounds. In the open division, so do we.
            result.scenario if result.closed else SERVER,
            log.number("result_first_token_99.00_percentile_latency_ns"),
            log.number("result_time_per_output_token_99.00_percentile_ns"),
        )


def _check_accuracy_run(result: SubmittedResult, folder: Path, reference: DetailLog | None) -> None:
    log = _read_run(result, folder)
    check_reply_log(result, folder)
    result.check_media()
    if not log:
        return
    total = log.number("qsl_reported_total_count")
    if log.values.get("effective_test_mode") == "PerformanceOnly" and (sampled := log.number(_SAMPLED_REPLIES)):
        # MLCommons has published such scores: open ones, and a closed one that logged a data set's worth.
        message = f"It is a timed run set to log {sampled:,.0f} replies, so its score may not cover the data set."
        result.findings.add("wrong_log", folder, message, result.rerun_advice, refuse=result.closed and sampled < total)
    else:
        _check_mode(result, folder, log, "AccuracyOnly")
    # Early releases of LoadGen 6 do not log this count, and always cover the whole set.
    counted = "effective_accuracy_sample_count"
    result.check_coverage(folder, min(total, log.number(counted)) if counted in log.values else total)
    if not reference:
        return
    # Some other benchmarks are scored on other data than they are timed on.
    if result.strict and total != reference.number("qsl_reported_total_count"):
        message = "Its data set's size differs from the performance run's."
        result.findings.add("unpaired", folder, message, result.rerun_advice)
    if log.values.get("loadgen_version") != reference.values.get("loadgen_version"):
        result.findings.warn("unpaired", folder, "Its LoadGen differs from the performance run's.", "Use one for both.")


def _check_scores(result: SubmittedResult, file: Path) -> None:
    if not result.findings.require(file):
        return
    text = text_of(file)
    if not re.search(r"(?m)^hash=[0-9a-f]{64}$", text):
        result.findings.add("hash", file, "It lacks the full log's hash.", "Add `hash=` and its SHA-256.")
    rules = result.benchmark.scores if result.benchmark else ()
    scored = any(rule.values_in(text) for rule in rules)
    for rule in rules:
        scores = rule.values_in(text)
        if not scores and rule.required:
            message = f"It has no {rule.name} in MLPerf's form."
            refuse = result.closed or not scored
            result.findings.add("metric", file, message, "Score the full log again.", refuse=refuse)
        for score in dict.fromkeys(scores):
            result.check_score(file.parent, rule, score)
