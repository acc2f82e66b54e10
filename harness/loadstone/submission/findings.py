"""What is wrong with a tree, and the reading of files that may turn out to be wrong."""

import json
from pathlib import Path
from typing import Any

from loadstone.trial.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log
from loadstone.trial.result import Reason


class Finding(Reason, frozen=True):
    # Within the tree.
    path: str


class Findings:
    def __init__(self, tree: Path) -> None:
        self.all: list[Finding] = []
        # Against the rules or unchecked, but of a kind that MLCommons publishes. They leave a tree valid.
        self.warnings: list[Finding] = []
        self._tree = tree

    def add(self, code: str, path: Path, message: str, fix: str, *, refuse: bool = True) -> None:
        finding = Finding(code=code, path=str(path.relative_to(self._tree)), message=message, fix=fix)
        (self.all if refuse else self.warnings).append(finding)

    def warn(self, code: str, path: Path, message: str, fix: str) -> None:
        self.add(code, path, message, fix, refuse=False)

    def require(self, *files: Path) -> bool:
        missing = [file for file in files if not file.is_file() or not file.stat().st_size]
        for file in missing:
            self.add("missing_file", file, "It is missing or empty.", "Restore it, or run `loadstone submit` again.")
        return not missing

    def log(self, folder: Path) -> DetailLog | None:
        return read_detail_log(folder) if self.require(folder / DETAIL_LOG) else None

    def json_object(self, file: Path, *, may_be_empty: bool = False) -> dict[str, Any]:
        """Empty, with a finding, if the file holds none."""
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
    """Empty if there is no such file."""
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
