"""Finds the date and the git commit that results are marked with."""

from datetime import UTC, datetime
from pathlib import Path

from loadstone.machine.system import output_of
from loadstone.trial.result import Origin


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def find_origin(label: str | None = None, config_folder: Path | None = None) -> Origin:
    """Take the commit from the working folder's repository or, outside one, from the config's."""
    for folder in filter(None, [Path.cwd(), config_folder]):
        git = ("git", "--no-optional-locks", "-C", str(folder))
        if commit := output_of(*git, "rev-parse", "--verify", "HEAD"):
            changes = output_of(*git, "status", "--porcelain", "--untracked-files=no")
            return Origin(date=now(), commit=commit, uncommitted_changes=bool(changes), label=label)
    return Origin(date=now(), label=label)
