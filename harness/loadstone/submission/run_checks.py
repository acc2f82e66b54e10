"""Checks LoadGen's logs of one result's performance and accuracy runs."""

import math
import re
from dataclasses import asdict
from pathlib import Path

from loadstone.analysis.figures import SCORE_KEYS
from loadstone.rules.rounds import SAMPLES_PER_QUERY, SEEDS
from loadstone.submission import fields
from loadstone.submission.benchmarks import Requirements
from loadstone.submission.claim import Claim
from loadstone.submission.findings import text_of
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DETAIL_LOG, SUMMARY_LOG, DetailLog
from loadstone.trial.spec import AUDIT_SETTINGS

_MOST_LOG_BYTES = 10240
# MLCommons' checker overlooks these wherever it lists a folder.
OVERLOOKED = {"mlperf_log_trace.json", "results.json", ".gitkeep"}
_RUN_FILES = {DETAIL_LOG, SUMMARY_LOG, ACCURACY_LOG, *OVERLOOKED}
_POWER_LOG = "spl.txt"
_SAMPLED_REPLIES = "effective_accuracy_log_sampling_target"
# On an edge system, a result may be a copy of one of these.
_DERIVED_FROM = {"MultiStream": ["SingleStream"], "Offline": ["SingleStream", "MultiStream"]}


def check_runs(claim: Claim) -> DetailLog | None:
    """Returns the performance run's log."""
    folder = claim.folder / "performance"
    if reference := check_timed_run(claim, folder / "run_1"):
        message = "It ran under an audit's settings."
        if any(audit_settings(reference, "TEST04")):
            claim.found.add("audit", folder, message, claim.rerun)
        elif any(audit_settings(reference, "TEST01")):
            # Logging replies cannot speed a run up. MLCommons has published such runs, but no closed BERT or ResNet.
            claim.found.add("audit", folder, message, claim.rerun, refuse=claim.runnable and claim.closed)
    if (folder / "power").exists():
        claim.found.warn("unchecked", folder / "power", "Power measurements are not checked.", "Add --checker.")
    _check_accuracy_run(claim, claim.folder / "accuracy", reference)
    _check_scores(claim, claim.folder / "accuracy/accuracy.txt")
    return reference


def audit_settings(log: DetailLog, test: str) -> list[bool]:
    """Whether each of the test's settings was in effect."""
    return [bool(log.values.get(f"effective_{key}")) for key in AUDIT_SETTINGS[test]]


def check_timed_run(claim: Claim, folder: Path, *, audit: bool = False) -> DetailLog | None:
    found = claim.found
    for stray in sorted(path for path in folder.glob("*") if path.name not in _RUN_FILES):
        if audit or stray.name != _POWER_LOG:
            # Harnesses leave their own JSON and plots beside a result's logs. Other text could pass for a log.
            refuse = stray.is_file() and (audit or stray.suffix == ".txt")
            found.add("stray_file", stray, "A run's folder holds only LoadGen's logs.", "Remove it.", refuse=refuse)
    if not (log := _read_run(claim, folder, refuse_errors=claim.runnable or not audit)):
        return None
    _check_mode(claim, folder, log, "PerformanceOnly")
    ran, summary = str(log.values.get("effective_scenario")), text_of(folder / SUMMARY_LOG)
    if (
        log.values.get("result_validity") != "VALID"
        or not log.values.get("early_stopping_met", ran == "Offline")
        or "INVALID" in summary
    ):
        found.add("invalid", folder, "LoadGen did not find this run valid.", claim.rerun)
    elif summary and not re.search(rf"(?s)Scenario *: {re.escape(ran)}\b.*Result is *: VALID", summary):
        found.add("wrong_log", folder / SUMMARY_LOG, "It is not the summary of the run beside it.", claim.rerun)
    elif ran in SCORE_KEYS and not log.number(SCORE_KEYS[ran][0]) > 0:
        found.add("invalid", folder, f"Its log has no {SCORE_KEYS[ran][0]}.", claim.rerun)
    if any(log.values.get(f"effective_{key}") != seed for key, seed in asdict(SEEDS[claim.round]).items()):
        fix = f"Run it again with `rules: {claim.round}`."
        found.add("seeds", folder, f"Its seeds are not those of {claim.round}.", fix)
    if requirements := claim.requirements:
        _check_size(claim, requirements, folder, log)
        _check_latency(claim, requirements, folder, log)
    return log


def check_reply_log(claim: Claim, folder: Path, *, refuse: bool = True) -> None:
    file = folder / ACCURACY_LOG
    if not file.is_file() or not file.stat().st_size:
        claim.found.add("missing_file", file, "It is missing or empty.", "Restore it.", refuse=refuse)
    elif file.stat().st_size > _MOST_LOG_BYTES:
        fix = "Truncate a copy, and keep the whole outside the tree."
        claim.found.add("not_truncated", file, "It is over 10,240 bytes.", fix, refuse=refuse)
    elif "qsl_idx" not in text_of(file):
        claim.found.add("no_replies", file, "It holds no replies.", claim.rerun, refuse=refuse)


def _read_run(claim: Claim, folder: Path, *, refuse_errors: bool = True) -> DetailLog | None:
    claim.found.require(folder / SUMMARY_LOG)
    if not (log := claim.found.log(folder)):
        return None
    allowed = ["Server" if claim.scenario == "Interactive" else claim.scenario]
    if fields.system_type(claim.system) != "datacenter":
        allowed += _DERIVED_FROM.get(claim.scenario, [])
    if (ran := log.values.get("effective_scenario")) not in allowed:
        claim.found.add("wrong_log", folder, f"Its scenario is {ran}, not {allowed[0]}.", claim.rerun)
    for error in list(dict.fromkeys(log.errors))[:3]:
        message = f"The detail log has an error: {error[:200]}."
        claim.found.add("log_error", folder, message, claim.rerun, refuse=refuse_errors)
    claim.check_network_name(folder, log.values.get("sut_name"))
    return log


def _check_mode(claim: Claim, folder: Path, log: DetailLog, wanted: str) -> None:
    if (mode := log.values.get("effective_test_mode")) != wanted:
        claim.found.add("wrong_log", folder, f"Its test_mode is {mode}, not {wanted}.", claim.rerun)


def _check_size(claim: Claim, requirements: Requirements, folder: Path, log: DetailLog) -> None:
    if (seconds := min(log.number("effective_min_duration_ms"), log.last_ms) / 1000) < requirements.min_duration:
        message = f"It needs {requirements.min_duration:g} s, and has {seconds:.4g}."
        claim.found.add("too_short", folder, message, claim.rerun)
    counts = {"effective_performance_sample_count": requirements.performance_samples}
    if claim.runnable:
        counts["qsl_reported_total_count"] = requirements.accuracy_samples
    if log.values.get("effective_scenario") == "Offline" and claim.closed:
        counts["effective_samples_per_query"] = requirements.offline_samples
    for key, least in counts.items():
        if (count := log.number(key)) < least:
            message = f"{key} is {count:,.0f}, under {least:,}."
            claim.found.add("sample_count", folder, message, "Run it on the whole data set.")


def _check_latency(claim: Claim, requirements: Requirements, folder: Path, log: DetailLog) -> None:
    ran, exact = str(log.values.get("effective_scenario")), {}
    if ran in requirements.percentiles:
        exact["target_latency_percentile"] = requirements.percentiles[ran] / 100
    if ran == "MultiStream":
        exact["samples_per_query"] = SAMPLES_PER_QUERY
    for key, wanted in exact.items():
        if not math.isclose(value := log.number(f"effective_{key}"), wanted):
            claim.found.add("settings", folder, f"{key} is {value:g}, not {wanted:g}.", claim.rerun)
    bound, most = log.number("effective_target_latency_ns") / 1e9, requirements.server_bound
    if ran == "Server" and bound > most and (claim.closed or requirements.bound_checked_in_open):
        claim.found.add("settings", folder, f"Its bound is {bound:g} s, over {most:g}.", claim.rerun)
    if requirements.token_bounds is not None and not log.values.get("requested_use_token_latencies"):
        claim.found.add("settings", folder, "Its tokens were not timed.", "Run it again with use_token_latencies.")
    elif ran == "Server":
        claim.check_token_times(
            folder,
            # MLCommons holds an Interactive run of LoadGen only to Server's bounds. In the open division, so do we.
            claim.scenario if claim.closed else "Server",
            log.number("result_first_token_99.00_percentile_latency_ns"),
            log.number("result_time_per_output_token_99.00_percentile_ns"),
        )


def _check_accuracy_run(claim: Claim, folder: Path, reference: DetailLog | None) -> None:
    log = _read_run(claim, folder)
    check_reply_log(claim, folder)
    claim.check_exhibits()
    if not log:
        return
    total = log.number("qsl_reported_total_count")
    if log.values.get("effective_test_mode") == "PerformanceOnly" and (sampled := log.number(_SAMPLED_REPLIES)):
        # MLCommons has published such scores: open ones, and a closed one that logged a data set's worth.
        message = f"It is a timed run set to log {sampled:,.0f} replies, so its score may not cover the data set."
        claim.found.add("wrong_log", folder, message, claim.rerun, refuse=claim.closed and sampled < total)
    else:
        _check_mode(claim, folder, log, "AccuracyOnly")
    # Early releases of LoadGen 6 do not log this count, and always cover the whole set.
    counted = "effective_accuracy_sample_count"
    claim.check_coverage(folder, min(total, log.number(counted)) if counted in log.values else total)
    if not reference:
        return
    # Some other benchmarks are scored on other data than they are timed on.
    if claim.runnable and total != reference.number("qsl_reported_total_count"):
        claim.found.add("unpaired", folder, "Its data set's size differs from the performance run's.", claim.rerun)
    if log.values.get("loadgen_version") != reference.values.get("loadgen_version"):
        claim.found.warn("unpaired", folder, "Its LoadGen differs from the performance run's.", "Use one for both.")


def _check_scores(claim: Claim, file: Path) -> None:
    if not claim.found.require(file):
        return
    if not re.search(r"(?m)^hash=[0-9a-f]{64}$", text := text_of(file)):
        claim.found.add("hash", file, "It lacks the full log's hash.", "Add `hash=` and its SHA-256.")
    targets = claim.requirements.targets if claim.requirements else ()
    scored = any(target.scores(text) for target in targets)
    for target in targets:
        if not (scores := target.scores(text)) and target.required:
            message = f"It has no {target.name} in MLPerf's form."
            claim.found.add("metric", file, message, "Score the full log again.", refuse=claim.closed or not scored)
        for score in dict.fromkeys(scores):
            claim.check_score(file.parent, target, score)
