"""Tells Loadstone's files in a result folder from the user's, by their names and places."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from loadstone.rules.scenarios import LOADGEN_SCENARIOS
from loadstone.toolkit.files import files_under
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DETAIL_LOG, SUMMARY_LOG
from loadstone.trial.sample_scores import SAMPLE_SCORES

SUMMARY, CONFIG, SYSTEM, RESERVE = "summary.json", "config.yaml", "system.json", ".reserve"
SERVER_LOG = "server.log"

_AT_THE_TOP = {SUMMARY, CONFIG, SYSTEM, RESERVE, SERVER_LOG, "report.html"}
_OF_COMMAND = {
    "sweep": {"sweep.csv", "sweep.png"},
    "tune": {"tuned.yaml"},
    "profile": {"trace.json"},
    "matrix": {"matrix.csv"},
}
_OF_A_TRIAL = {
    *("result.json", "queries.npz", "queries.csv", "stacks.txt", "predictions.json", "profile.json", "trace.json"),
    *(DETAIL_LOG, SUMMARY_LOG, ACCURACY_LOG, "mlperf_log_trace.json", "audit.config", SAMPLE_SCORES),
}
_SCENARIO = f"({'|'.join(scenario.name for scenario in LOADGEN_SCENARIOS)})"
_GROUP = re.compile(f"{_SCENARIO}|trials")
_TRIAL = re.compile(rf"({_SCENARIO}/(performance|accuracy)|trials/\d{{3,}})(/baseline|/compliance)?")
# A matrix has a result folder for each cell, and within it one for each step.
_WITHIN_MATRIX = re.compile(r"cells/\d{2,}(/(accuracy|repeat-\d+))?(/|$)")
_DRAFT = re.compile(r"\.(.+?)(\.\d+)?\.partial")


def written_summary(folder: Path) -> dict[str, Any]:
    """Read summary.json. The content is empty if there is none that Loadstone could have written."""
    with suppress(OSError, ValueError, RecursionError):
        written = json.loads((folder / SUMMARY).read_bytes())
        if isinstance(written, dict) and {"format_version", "command", "results"} <= written.keys():
            return written
    return {}


def final_name(name: str) -> str:
    """Give the name that a draft would have got, had its writer not been killed."""
    return draft[1] if (draft := _DRAFT.fullmatch(name)) else name


def own_files(folder: Path, command: object) -> list[Path]:
    """List the files that this command, or a report on it, writes. They are relative, and summary.json comes last."""
    at_the_top = _AT_THE_TOP | _OF_COMMAND.get(str(command), set())

    def is_own(file: Path) -> bool:
        place = _place(file.parent, command)
        if place in (".", ""):
            return final_name(file.name) in at_the_top
        return final_name(file.name) in _OF_A_TRIAL and bool(_TRIAL.fullmatch(place))

    own = [file for file in files_under(folder) if is_own(file) and not (folder / file).is_symlink()]
    return sorted(own, key=lambda file: file == Path(SUMMARY))


def remove_result(folder: Path, command: object, keep: Collection[Path] = ()) -> None:
    """Delete Loadstone's files, and those of its folders that are then empty."""
    for file in own_files(folder, command):
        if file not in keep:
            (folder / file).unlink(missing_ok=True)
    for parent, _, _ in os.walk(folder, topdown=False):
        place = _place(Path(parent).relative_to(folder), command)
        of_cells = command == "matrix" and place in ("", "cells")
        if of_cells or _TRIAL.fullmatch(place) or _GROUP.fullmatch(place):
            remove_if_empty(Path(parent))


def _place(folder: Path, command: object) -> str:
    """Give a folder's path from the innermost result folder. That of a matrix's cell or step is empty."""
    place = folder.as_posix()
    inner = _WITHIN_MATRIX.match(place) if command == "matrix" else None
    return place[inner.end() :] if inner else place


def remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
