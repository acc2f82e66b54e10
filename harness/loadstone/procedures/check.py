"""`check`: our own check of a tree, and MLCommons' if the user has it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from loadstone.config.rules import SEEDS
from loadstone.errors import InputError, suggest
from loadstone.results.result import Summary
from loadstone.submission.checker import check_tree, detect_round
from loadstone.submission.findings import Finding
from loadstone.supervisor.progress import Progress

_OFFICIAL = ("tools/submission/submission_checker/main.py", "submission_checker/main.py", "main.py")
_MOST_SECONDS = 1800


def check_submission(tree: Path, chosen_round: str | None, checker: Path | None, progress: Progress) -> Summary:
    if not tree.is_dir():
        raise InputError(f"{tree} is not a folder. Name the one that holds `open` or `closed`.")
    if chosen_round and (chosen_round := f"v{chosen_round.lower().removeprefix('v')}") not in SEEDS:
        raise InputError(f"--round: unknown round '{chosen_round}'. {suggest('', SEEDS)}")
    chosen_round = chosen_round or detect_round(tree)
    findings, count = check_tree(tree, chosen_round)
    if checker:
        findings += _official_findings(_script(checker), tree, chosen_round, count)
    judges = "Loadstone and MLCommons' checker" if checker else "Loadstone"
    conclusion = (
        f"{judges} found {len(findings) or 'no'} fault{'s' * (len(findings) != 1)} in {count} "
        f"{chosen_round} result{'s' * (count != 1)}."
    )
    answer = {"findings": [finding.model_dump() for finding in findings], "checked": count}
    summary = Summary(command="check", valid=not findings, folder=tree, results=[], conclusion=conclusion, **answer)
    progress.summary(summary)
    return summary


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
