"""What is wrong with a tree."""

from pathlib import Path

from loadstone.results.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log
from loadstone.results.result import Reason


class Finding(Reason, frozen=True):
    # Within the tree.
    path: str


class Findings:
    def __init__(self, tree: Path) -> None:
        self.all: list[Finding] = []
        self._tree = tree

    def add(self, code: str, path: Path, message: str, fix: str) -> None:
        self.all.append(Finding(code=code, path=str(path.relative_to(self._tree)), message=message, fix=fix))

    def require(self, *files: Path) -> bool:
        missing = [file for file in files if not file.is_file() or not file.stat().st_size]
        for file in missing:
            self.add("missing_file", file, "It is missing or empty.", "Restore it, or run `loadstone submit` again.")
        return not missing

    def log(self, folder: Path) -> DetailLog | None:
        return read_detail_log(folder) if self.require(folder / DETAIL_LOG) else None
