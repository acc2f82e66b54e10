"""Collects what is wrong with a tree, including the files that turn out to be missing or unreadable."""

import json
from pathlib import Path

from pydantic import JsonValue

from loadstone.trial.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log
from loadstone.trial.result import Reason


class Finding(Reason, frozen=True):
    # It is relative to the tree.
    path: str


class Findings:
    def __init__(self, tree: Path) -> None:
        self.faults: list[Finding] = []
        # These break the rules or are unchecked, but MLCommons publishes their like. They leave a tree valid.
        self.warnings: list[Finding] = []
        self._tree = tree

    def add(self, code: str, path: Path, message: str, fix: str, *, refuse: bool = True) -> None:
        finding = Finding(code=code, path=str(path.relative_to(self._tree)), message=message, fix=fix)
        if refuse:
            self.faults.append(finding)
        else:
            self.warnings.append(finding)

    def warn(self, code: str, path: Path, message: str, fix: str) -> None:
        self.add(code, path, message, fix, refuse=False)

    def require(self, file: Path) -> bool:
        """Say whether the file has content, and add a finding if it has none."""
        if file.is_file() and file.stat().st_size:
            return True
        self.add("missing_file", file, "It is missing or empty.", "Restore it, or run `loadstone submit` again.")
        return False

    def read_log(self, folder: Path) -> DetailLog | None:
        return read_detail_log(folder) if self.require(folder / DETAIL_LOG) else None

    def read_object(self, file: Path, *, may_be_empty: bool = False) -> dict[str, JsonValue]:
        """Read a JSON object. If the file holds none, add a finding and return an empty one."""
        if not self.require(file):
            return {}
        try:
            content = json.loads(file.read_bytes())
            if not isinstance(content, dict) or not (content or may_be_empty):
                raise ValueError("it has no keys")
        except (OSError, ValueError, RecursionError) as error:
            self.add("unreadable", file, f"It is not a JSON object with fields ({error}).", "Restore or correct it.")
            return {}
        return content


def text_of(file: Path) -> str:
    """Read a text file, taking a missing one as empty."""
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
