"""Checks a result that MLCommons' endpoints client made, which has JSON reports in place of LoadGen's logs."""

from pathlib import Path
from typing import Any

import yaml

from loadstone.rules.rounds import SEEDS
from loadstone.submission.benchmarks import Requirements
from loadstone.submission.claim import Claim
from loadstone.submission.findings import text_of
from loadstone.trial.loadgen_logs import DETAIL_LOG, finite_number

_PERFORMANCE, _ACCURACY = "performance/result_summary.json", "accuracy/accuracy_results.json"
_AUDIT_NAMES = {
    "TEST04": "output_caching_test",
    "TEST06": "consistency_output_test",
    "TEST07": "accuracy_in_performance_full_test",
}
_TEST09_MEAN_TOKENS = (1150.38, 1406.02)
# The one benchmark whose floor MLCommons' checker applies to these reports.
_FLOOR_ENFORCED = "qwen3-vl-235b-a22b"


def is_endpoints_result(folder: Path) -> bool:
    logged = any((folder / run / DETAIL_LOG).exists() for run in ("performance/run_1", "accuracy"))
    return not logged and any((folder / report).exists() for report in (_PERFORMANCE, _ACCURACY))


def check_endpoints_result(claim: Claim) -> None:
    if not (requirements := claim.requirements):
        return
    if not requirements.endpoints:
        message = f"In {claim.round}, {claim.benchmark} cannot be run by the endpoints client."
        claim.found.add("wrong_log", claim.folder, message, "Run it with LoadGen.")
        return
    _check_config(claim, requirements)
    if report := claim.found.json_object(claim.folder / _PERFORMANCE):
        _check_performance(claim, requirements, report)
        _check_audits(claim, requirements, report)
    if report := claim.found.json_object(claim.folder / _ACCURACY):
        _check_accuracy(claim, requirements, report)
    claim.check_exhibits()


def _check_config(claim: Claim, requirements: Requirements) -> None:
    file = min(claim.folder.glob("config.y*ml"), default=claim.folder / "config.yaml")
    if not claim.found.require(file):
        return
    try:
        config = yaml.safe_load(text_of(file))
    except (yaml.YAMLError, ValueError, RecursionError):
        claim.found.add("unreadable", file, "It is not YAML.", "Restore it.")
        return
    kind = str(_at(config, "type")).lower()
    if kind != (wanted := {"Offline": "offline", "Server": "online"}.get(claim.scenario, kind)):
        claim.found.add("wrong_log", file, f"Its type is {kind}, not {wanted}.", claim.rerun)
    runtime, seeds = _at(config, "settings", "runtime"), SEEDS[claim.round]
    used = _at(runtime, "dataloader_random_seed"), _at(runtime, "scheduler_random_seed")
    if used != (seeds.sample_index_rng_seed, seeds.schedule_rng_seed):
        claim.found.add("seeds", file, f"Its seeds are not those of {claim.round}.", claim.rerun)
    if (seconds := _number(runtime, "min_duration_ms") / 1000) < requirements.min_duration:
        message = f"It needs {requirements.min_duration:g} s, and has {seconds:.4g}."
        claim.found.add("too_short", file, message, claim.rerun)


def _check_performance(claim: Claim, requirements: Requirements, report: dict[str, Any]) -> None:
    file = claim.folder / _PERFORMANCE
    issued, failed = _number(report, "n_samples_issued"), _number(report, "n_samples_failed")
    if failed or not issued or report.get("complete") is False:
        fault = f"{failed:,.0f} of its {issued:,.0f} samples failed." if failed else "The run did not complete."
        claim.found.add("invalid", file, fault, claim.rerun)
    if (seconds := _number(report, "duration_ns") / 1e9) < (least := requirements.min_duration):
        # The client stops at a count of samples, and MLCommons has published runs that so ended in a third of the time.
        claim.found.warn("too_short", file, f"It needs {least:g} s, and has {seconds:.4g}.", claim.rerun)
    if claim.scenario not in ("Server", "Interactive"):
        return
    latency, first_token, per_token = (
        _number(report, name, "early_stopping_percentiles", "99.0") for name in ("latency", "ttft", "tpot")
    )
    if requirements.token_bounds is not None:
        claim.check_token_times(file, claim.scenario, first_token, per_token)
    elif not 0 < latency / 1e9 <= requirements.server_bound:
        measured = f"{latency / 1e9:.4g} s" if latency else "not reported"
        message = f"Its p99 latency is {measured}, and may be at most {requirements.server_bound:g} s."
        claim.found.add("latency", file, message, "Run it again at a lower rate.")


def _check_audits(claim: Claim, requirements: Requirements, report: dict[str, Any]) -> None:
    """MLCommons' checker asks for these in the open division too."""
    for test in requirements.audits:
        if test == "TEST09":
            least, most = _TEST09_MEAN_TOKENS
            if not least <= (tokens := _number(report, "output_sequence_lengths", "avg")) <= most:
                message = f"Its replies average {tokens:.6g} tokens, and TEST09 allows {least:g} to {most:g}."
                claim.found.add("audit", claim.folder / _PERFORMANCE, message, claim.rerun)
            continue
        file = claim.folder / f"audit/audit_{_AUDIT_NAMES[test]}.json"
        # The others are optional, but must pass if they are there.
        verdict = claim.found.json_object(file) if test == "TEST04" or file.exists() else None
        if verdict and not (verdict.get("test") == _AUDIT_NAMES[test] and verdict.get("passed")):
            claim.found.add("audit", file, f"It does not say that {test} passed.", claim.rerun)


def _check_accuracy(claim: Claim, requirements: Requirements, report: dict[str, Any]) -> None:
    file, listed = claim.folder / _ACCURACY, report.get("accuracy_scores")
    entries = listed if isinstance(listed, list) else []
    parts = [part for part in entries if _at(part, "dataset_type") in (None, "accuracy")]
    counts = (_number(part, "total_samples") or _number(part, "response_counts", "issued") for part in parts)
    claim.check_coverage(file, sum(counts))
    scores = [score for part in parts if (score := _at(part, "score")) is not None]
    if not scores:
        claim.found.add("metric", file, "It has no score.", "Score the run again.")
    elif claim.closed:
        _check_floor(claim, requirements, file, scores)


def _check_floor(claim: Claim, requirements: Requirements, file: Path, scores: list[Any]) -> None:
    target, enforced = requirements.targets[0], claim.benchmark == _FLOOR_ENFORCED
    score = _at(scores[0], target.name) if isinstance(scores[0], dict) else scores[0]
    try:
        value = float(score)
    except (TypeError, ValueError, OverflowError):
        claim.found.add("metric", file, f"It has no {target.name}.", "Score the run again.", refuse=enforced)
        return
    if len(scores) > 1 and not enforced:
        claim.found.warn("unchecked", file, "A score in several parts is not checked.", "Set it beside the floor.")
    else:
        # Some of the client's scorers give a fraction where the floor is a percentage.
        claim.check_score(file, target, 100 * value if value <= 1 < target.least else value, refuse=enforced)


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(value: Any, *keys: str) -> float:
    return finite_number(_at(value, *keys))
