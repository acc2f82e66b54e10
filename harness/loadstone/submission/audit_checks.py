"""Checks the compliance tests of one closed result."""

from pathlib import Path

from loadstone.analysis.compliance import speed_reasons
from loadstone.analysis.figures import SCORE_KEYS
from loadstone.submission.benchmarks import Requirements
from loadstone.submission.claim import Claim
from loadstone.submission.findings import text_of
from loadstone.submission.run_checks import OVERLOOKED, audit_settings, check_reply_log, check_timed_run
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DetailLog

_PASS = "TEST PASS"
_SCORE_FILES = ("baseline_accuracy.txt", "compliance_accuracy.txt")
# For the tests that leave only a verdict: its file, and what that must say. Any one text of a group will do.
_VERDICTS: dict[str, tuple[str, list[tuple[str, ...]]]] = {
    "TEST06": (
        "verify_accuracy.txt",
        [
            ("First token check pass: True", "First token check pass: Skipped"),
            ("EOS check pass: True",),
            ("Sample length check pass: True",),
        ],
    ),
    "TEST07": ("verify_accuracy.txt", [(_PASS,)]),
    "TEST08": ("verify_accuracy.txt", [(_PASS,)]),
    "TEST09": ("verify_output_len.txt", [(_PASS,)]),
}


def check_audits(claim: Claim, reference: DetailLog | None) -> None:
    if not (requirements := claim.requirements) or not claim.closed:
        return
    for test in requirements.audits:
        if not (folder := claim.folder / test).is_dir():
            claim.found.add("audit", folder, f"This division needs {test}.", claim.rerun)
        elif test in _VERDICTS:
            name, groups = _VERDICTS[test]
            for texts in groups:
                _require_text(claim, folder / name, *texts)
        else:
            _check_speed(claim, test, folder, reference)
            if test == "TEST01":
                _check_replies(claim, requirements, folder)


def _require_text(claim: Claim, file: Path, *texts: str) -> None:
    if not any(text in text_of(file) for text in texts):
        claim.found.add("audit", file, f"It does not say {texts[0]}.", claim.rerun)


def _check_speed(claim: Claim, test: str, folder: Path, reference: DetailLog | None) -> None:
    log = check_timed_run(claim, folder / "performance/run_1", audit=True)
    _require_text(claim, folder / "verify_performance.txt", _PASS)
    # MLCommons trusts that file, and has published other benchmarks' results whose logs contradict it.
    if log and not all(audit_settings(log, test)):
        message = f"Its log shows that {test}'s settings were not in effect."
        claim.found.add("audit", folder, message, claim.rerun, refuse=claim.runnable)
    if log and reference and (ran := str(log.values.get("effective_scenario"))) in SCORE_KEYS:
        # The verification files are only text, so the scores are compared afresh.
        key, scale = SCORE_KEYS[ran]
        scores = [run.number(key) / scale for run in (reference, log)]
        for reason in speed_reasons(test, ran, *scores) if all(scores) else ():
            claim.found.add("audit", folder, reason.message, reason.fix, refuse=claim.runnable)


def _check_replies(claim: Claim, requirements: Requirements, folder: Path) -> None:
    verdict, scores = folder / "verify_accuracy.txt", folder / "accuracy"
    # MLCommons has published other benchmarks' results with this log left whole.
    check_reply_log(claim, scores, refuse=claim.runnable)
    if _PASS in map(str.strip, text_of(verdict).splitlines()):
        return
    if not _score_alike(requirements, scores):
        message = "Its replies neither match the accuracy run's nor score alike."
        claim.found.add("audit", folder, message, claim.rerun)
        return
    wanted = {ACCURACY_LOG, "accuracy.txt", *_SCORE_FILES}
    if {file.name for file in scores.glob("*") if file.is_file()} - OVERLOOKED != wanted:
        claim.found.add("audit", scores, f"It must hold just {', '.join(sorted(wanted))}.", "Add or remove files.")
    if not verdict.is_file():
        claim.found.add("missing_file", verdict, "It is missing.", claim.rerun)


def _score_alike(requirements: Requirements, folder: Path) -> bool:
    for target in requirements.targets:
        baseline, audited = (target.scores(text_of(folder / name)) for name in _SCORE_FILES)
        tolerance = target.audit_tolerance or requirements.audit_tolerance
        if not (baseline and audited and audited[-1] and abs(1 - baseline[-1] / audited[-1]) <= tolerance):
            return False
    return True
