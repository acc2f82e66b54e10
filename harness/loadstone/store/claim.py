"""Gives a folder to one command at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from loadstone.store.layout import remove_if_empty

LOCK = ".loadstone.lock"


@contextmanager
def claimed(folder: Path, patience: float = 0) -> Iterator[None]:
    """Hold the folder, or raise `filelock.Timeout` if another command does.

    Folders that were made for the claim are removed if they stay empty.
    The claim is the kernel's lock and not the file, so it ends with its process however that ends.
    """
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK, timeout=patience):
            try:
                yield
            finally:
                # Removed while it is held, so that filelock refuses it to anyone who had already opened it.
                (folder / LOCK).unlink(missing_ok=True)
    finally:
        remove_if_empty(*missing)
