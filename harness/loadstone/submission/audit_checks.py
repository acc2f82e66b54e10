"""Checks the compliance tests of one closed result."""

from pathlib import Path

from loadstone.analysis.compliance import speed_reasons
from loadstone.analysis.figures import SCORE_KEYS
from loadstone.rules.audits import COMPLIANCE_TESTS, PASSED
from loadstone.rules.requirements import Benchmark
from loadstone.submission.findings import text_of
from loadstone.submission.layout import IGNORED_FILES
from loadstone.submission.run_checks import audit_settings_used, check_reply_log, check_timed_run, logged_scenario
from loadstone.submission.submitted_result import SubmittedResult
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DetailLog

_SCORE_FILES = ("baseline_accuracy.txt", "compliance_accuracy.txt")


def check_audits(result: SubmittedResult, reference: DetailLog | None) -> None:
    """Check each test that the benchmark needs. `reference` is the log of the performance run."""
    if not result.benchmark or not result.closed:
        return
    for test in result.benchmark.audits:
        folder = result.audit_folder(test)
        if not folder.is_dir():
            result.findings.add("audit", folder, f"This division needs {test}.", result.rerun_advice)
            continue
        has_timed_run = COMPLIANCE_TESTS[test].timed
        log = check_timed_run(result, folder / "performance/run_1", audit=True) if has_timed_run else None
        _check_verdict(result, test)
        if log:
            _check_log_supports_verdict(result, test, log, reference)
        if test == "TEST01":
            _check_replies(result, result.benchmark, folder)


def _check_verdict(result: SubmittedResult, test: str) -> None:
    file = result.audit_folder(test) / COMPLIANCE_TESTS[test].verdict_file
    verdict = text_of(file)
    for texts in COMPLIANCE_TESTS[test].verdict_texts:
        if not any(text in verdict for text in texts):
            result.findings.add("audit", file, f"It does not say {texts[0]}.", result.rerun_advice)


def _check_log_supports_verdict(
    result: SubmittedResult, test: str, log: DetailLog, reference: DetailLog | None
) -> None:
    """Check the test's settings and speed afresh, since a verdict is only text."""
    folder = result.audit_folder(test)
    # MLCommons trusts the verdict, and has published other benchmarks' results whose logs contradict it.
    refuse = result.strict
    if not all(audit_settings_used(log, test)):
        message = f"Its log shows that {test}'s settings were not in effect."
        result.findings.add("audit", folder, message, result.rerun_advice, refuse=refuse)
    scenario = logged_scenario(log)
    if not reference or scenario.name not in SCORE_KEYS:
        return
    key, scale = SCORE_KEYS[scenario.name]
    reference_score, audited_score = reference.number(key) / scale, log.number(key) / scale
    if reference_score and audited_score:
        for reason in speed_reasons(test, scenario.name, reference_score, audited_score):
            result.findings.add("audit", folder, reason.message, reason.fix, refuse=refuse)


def _check_replies(result: SubmittedResult, benchmark: Benchmark, folder: Path) -> None:
    verdict, accuracy_folder = folder / "verify_accuracy.txt", folder / "accuracy"
    # MLCommons has published other benchmarks' results with this log left whole.
    check_reply_log(result, accuracy_folder, refuse=result.strict)
    if PASSED in map(str.strip, text_of(verdict).splitlines()):
        return
    if not _score_alike(benchmark, accuracy_folder):
        message = "Its replies neither match the accuracy run's nor score alike."
        result.findings.add("audit", folder, message, result.rerun_advice)
        return
    wanted = {ACCURACY_LOG, "accuracy.txt", *_SCORE_FILES}
    if {file.name for file in accuracy_folder.glob("*") if file.is_file()} - IGNORED_FILES != wanted:
        message = f"It must hold just {', '.join(sorted(wanted))}."
        result.findings.add("audit", accuracy_folder, message, "Add or remove files.")
    if not verdict.is_file():
        result.findings.add("missing_file", verdict, "It is missing.", result.rerun_advice)


def _score_alike(benchmark: Benchmark, folder: Path) -> bool:
    for rule in benchmark.scores:
        baseline, audited = (rule.values_in(text_of(folder / name)) for name in _SCORE_FILES)
        tolerance = rule.audit_tolerance or benchmark.audit_tolerance
        if not (baseline and audited and audited[-1] and abs(1 - baseline[-1] / audited[-1]) <= tolerance):
            return False
    return True
