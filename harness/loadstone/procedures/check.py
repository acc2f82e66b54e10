"""Runs `check`, which is our own check of a tree, and MLCommons' too if the user has it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from loadstone.rules.rounds import ROUNDS, round_name
from loadstone.sdk.errors import InputError, suggest
from loadstone.submission.checker import check_tree
from loadstone.submission.findings import Finding
from loadstone.submission.layout import detect_round
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Summary

_OFFICIAL_SCRIPTS = ("tools/submission/submission_checker/main.py", "submission_checker/main.py", "main.py")
_TIMEOUT_SECONDS = 1800


def check_submission(tree: Path, chosen_round: str | None, checker: Path | None, progress: Progress) -> Summary:
    if not tree.is_dir():
        raise InputError(f"{tree} is not a folder. Name the one that holds `open` or `closed`.")
    if chosen_round:
        chosen_round = round_name(chosen_round)
        if chosen_round not in ROUNDS:
            raise InputError(f"--round: unknown round '{chosen_round}'. {suggest('', ROUNDS)}")
    script = _find_script(checker) if checker else None
    chosen_round = chosen_round or detect_round(tree)
    warnings: list[Finding] = []
    if chosen_round and chosen_round in ROUNDS:
        findings, count = check_tree(tree, chosen_round, warnings.append)
        if script:
            findings += _official_findings(script, tree, chosen_round, count)
        conclusion = _conclusion(len(findings), count, chosen_round, official=bool(script))
    else:
        # Another round has other rules and another layout, so any further finding would mislead.
        findings, count, conclusion = [_unsupported_round(chosen_round)], 0, "No result was checked."
    _show_warnings(warnings, progress)
    answer = {
        "findings": [finding.model_dump() for finding in findings],
        "warnings": [warning.model_dump() for warning in warnings],
        "checked": count,
    }
    summary = Summary(command="check", valid=not findings, folder=tree, results=[], conclusion=conclusion, **answer)
    progress.summary(summary)
    return summary


def _unsupported_round(name: str | None) -> Finding:
    supported = ", ".join(sorted(ROUNDS))
    if name:
        message = f"Its seeds are those of {name}, an unsupported round: Loadstone checks {supported}."
        fix = f"Run MLCommons' checker on it with --version {name}."
    else:
        message = f"Its round is unknown: its seeds are not those of {' or '.join(sorted(ROUNDS))}."
        fix = "Run it again with a round's seeds. With --round, the rest is checked by that round's rules."
    return Finding(code="round", path=".", message=message, fix=fix)


def _conclusion(faults: int, count: int, chosen_round: str, *, official: bool) -> str:
    judges = "Loadstone and MLCommons' checker" if official else "Loadstone"
    found = "1 fault" if faults == 1 else f"{faults or 'no'} faults"
    results = "result" if count == 1 else "results"
    return f"{judges} found {found} in {count} {chosen_round} {results}."


def _show_warnings(warnings: list[Finding], progress: Progress) -> None:
    """Print one line for each kind of warning, since a harness repeats its habits in every result."""
    places: dict[str, list[str]] = {}
    for warning in warnings:
        places.setdefault(str(warning), []).append(warning.path)
    for text, (first, *others) in places.items():
        progress.warn(f"{first} and {len(others)} more: {text}" if others else f"{first}: {text}")


def _find_script(checker: Path) -> Path:
    for path in (checker, *(checker / name for name in _OFFICIAL_SCRIPTS)):
        if path.is_file():
            return path.absolute()
    raise InputError(
        f"--checker: {checker} has no {_OFFICIAL_SCRIPTS[0]}. Name a checkout of mlcommons/inference, or a script."
    )


def _run_official(script: Path, tree: Path, chosen_round: str) -> subprocess.CompletedProcess[str]:
    # It leaves files in its working folder.
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, str(script), "--input", str(tree.absolute()), "--version", chosen_round]
        command += ["--csv", f"{scratch}/summary.csv"]
        try:
            return subprocess.run(
                command, cwd=scratch, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{script} did not end within {_TIMEOUT_SECONDS} s. Run it by hand.") from None


def _official_findings(script: Path, tree: Path, chosen_round: str, count: int) -> list[Finding]:
    """Run MLCommons' checker, which must report no error and accept all `count` results."""
    process = _run_official(script, tree, chosen_round)
    output = process.stdout + process.stderr
    errors = [line.replace(f"{tree.absolute()}/", "") for line in re.findall(r"ERROR\]?:? *(.+)", output)]
    # Its tallies only repeat what its other lines say.
    faults = [line for line in dict.fromkeys(errors) if not re.match(r"Some \w+ checks|NoResults|SUMMARY", line)]
    if process.returncode and not faults:
        faults = output.strip().splitlines()[-1:]
    accepted = re.search(r"\bResults=(\d+)", output)
    if not faults and (process.returncode or not accepted or int(accepted[1]) != count):
        faults = [f"It accepted {accepted[1] if accepted else 'no'} results, of {count}."]
    return [
        Finding(
            code="official",
            path=".",
            message=f"MLCommons' checker: {fault}",
            fix="See the findings above, or its rules.",
        )
        for fault in faults
    ]
