"""`check`: our own check of a tree, and MLCommons' if the user has it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from loadstone.rules.rounds import SEEDS
from loadstone.sdk.errors import InputError, suggest
from loadstone.submission.checker import check_tree, detect_round
from loadstone.submission.findings import Finding
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Summary

_OFFICIAL = ("tools/submission/submission_checker/main.py", "submission_checker/main.py", "main.py")
_MOST_SECONDS = 1800


def check_submission(tree: Path, chosen_round: str | None, checker: Path | None, progress: Progress) -> Summary:
    if not tree.is_dir():
        raise InputError(f"{tree} is not a folder. Name the one that holds `open` or `closed`.")
    if chosen_round and (chosen_round := f"v{chosen_round.lower().removeprefix('v')}") not in SEEDS:
        raise InputError(f"--round: unknown round '{chosen_round}'. {suggest('', SEEDS)}")
    script, chosen_round = _script(checker) if checker else None, chosen_round or detect_round(tree)
    warnings: list[Finding] = []
    if chosen_round and chosen_round in SEEDS:
        findings, count = check_tree(tree, chosen_round, warnings.append)
        if script:
            findings += _official_findings(script, tree, chosen_round, count)
        conclusion = _conclusion(len(findings), count, chosen_round, official=bool(script))
    else:
        # Another round has other rules and another layout, so any further finding would mislead.
        findings, count, conclusion = [_other_round(chosen_round)], 0, "No result was checked."
    _show(warnings, progress)
    answer = {
        "findings": [finding.model_dump() for finding in findings],
        "warnings": [warning.model_dump() for warning in warnings],
        "checked": count,
    }
    summary = Summary(command="check", valid=not findings, folder=tree, results=[], conclusion=conclusion, **answer)
    progress.summary(summary)
    return summary


def _other_round(name: str | None) -> Finding:
    supported = " and ".join(sorted(SEEDS))
    if name:
        message = f"Its seeds are those of {name}, an unsupported round: Loadstone checks {supported}."
        fix = f"Run MLCommons' checker on it with --version {name}."
    else:
        message = f"Its round is unknown: its seeds are not those of {' or '.join(sorted(SEEDS))}."
        fix = "Run it again with a round's seeds. With --round, the rest is checked by that round's rules."
    return Finding(code="round", path=".", message=message, fix=fix)


def _conclusion(faults: int, count: int, chosen_round: str, *, official: bool) -> str:
    judges = "Loadstone and MLCommons' checker" if official else "Loadstone"
    found = "1 fault" if faults == 1 else f"{faults or 'no'} faults"
    return f"{judges} found {found} in {count} {chosen_round} {'result' if count == 1 else 'results'}."


def _show(warnings: list[Finding], progress: Progress) -> None:
    """One line for each kind, since a harness repeats its habits in every result."""
    places: dict[str, list[str]] = {}
    for warning in warnings:
        places.setdefault(str(warning), []).append(warning.path)
    for text, (first, *others) in places.items():
        progress.warn(f"{first} and {len(others)} more: {text}" if others else f"{first}: {text}")


def _script(checker: Path) -> Path:
    if script := next((path for path in (checker, *(checker / name for name in _OFFICIAL)) if path.is_file()), None):
        return script.absolute()
    raise InputError(
        f"--checker: {checker} has no {_OFFICIAL[0]}. Name a checkout of mlcommons/inference, or a script."
    )


def _official_findings(script: Path, tree: Path, chosen_round: str, count: int) -> list[Finding]:
    # It drops files in its working folder.
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, str(script), "--input", str(tree.absolute()), "--version", chosen_round]
        command += ["--csv", f"{scratch}/summary.csv"]
        try:
            done = subprocess.run(
                command, cwd=scratch, capture_output=True, text=True, errors="replace", timeout=_MOST_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{script} did not end within {_MOST_SECONDS} s. Run it by hand.") from None
    said = done.stdout + done.stderr
    errors = [line.replace(f"{tree.absolute()}/", "") for line in re.findall(r"ERROR\]?:? *(.+)", said)]
    # Its tallies only repeat what its other lines say.
    faults = [line for line in dict.fromkeys(errors) if not re.match(r"Some \w+ checks|NoResults|SUMMARY", line)]
    if done.returncode and not faults:
        faults = said.strip().splitlines()[-1:]
    accepted = re.search(r"\bResults=(\d+)", said)
    if not faults and (done.returncode or not accepted or int(accepted[1]) != count):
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
