"""Decides whether a command may write to its `--out`, and holds the folder for it."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from loadstone.sdk.errors import InputError, RunError
from loadstone.store.claim import LOCK, claimed
from loadstone.store.layout import SUMMARY, final_name, own_files, written_summary
from loadstone.store.replacement import Note, recover
from loadstone.toolkit.files import nearest_existing


@dataclass(frozen=True)
class Destination:
    """Names a folder that this command holds and may write to."""

    path: Path
    holds_result: bool


@contextmanager
def held(path: Path, note: Note, *, overwrite: bool, resume: str | None = None) -> Iterator[Destination]:
    """Check the folder and hold it. `resume` names the command whose own earlier folder may be added to."""
    with ExitStack() as stack:
        try:
            nearest = nearest_existing(path)
            if not nearest.is_dir():
                raise InputError(f"{nearest} is a file, so results cannot go in {path}. Choose another --out.")
            stack.enter_context(claimed(path))
            recover(path, note)
            holds_result = _check(path, overwrite, resume)
        except Timeout:
            raise InputError(
                f"another Loadstone command is writing to {path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise cannot_write(path, error) from error
        yield Destination(path, holds_result)


def check_destination(path: Path, *, overwrite: bool) -> None:
    """Refuse a folder early, for a command that holds it only while it writes. `held` then checks it again."""
    with held(path, logging.getLogger("loadstone").warning, overwrite=overwrite):
        pass


def _check(path: Path, overwrite: bool, resume: str | None) -> bool:
    """Say whether the folder holds a result, or raise InputError if it may not be used."""
    if summary := written_summary(path):
        if not overwrite and summary["command"] != resume:
            raise InputError(f"{path} already holds results. Choose another --out, or add --overwrite.")
        return True
    # A command that was killed at its very start leaves no more than its lock and a draft.
    names = {entry.name for entry in path.iterdir()} - {LOCK}
    if all(name != SUMMARY and final_name(name) == SUMMARY for name in names):
        return False
    if SUMMARY not in names or not any(file.name == "result.json" for file in own_files(path, None)):
        raise InputError(f"{path} holds files that are not Loadstone results. Choose a new or empty --out.")
    if not overwrite:
        raise InputError(f"{path / SUMMARY} is damaged. Choose another --out, or add --overwrite.")
    return True


def new_folder(name: str) -> Path:
    """Make a folder under `results` for a command with no `--out`."""
    parent = Path.cwd() / "results"
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    path, copies = parent / stem, itertools.count(2)
    try:
        while True:
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                path = parent / f"{stem}-{next(copies)}"
            else:
                return path
    except OSError as error:
        raise cannot_write(parent, error) from error


def cannot_write(path: Path, error: OSError) -> RunError:
    return RunError(f"cannot write to {path}: {error.strerror}. Free some space, or choose another --out.")
