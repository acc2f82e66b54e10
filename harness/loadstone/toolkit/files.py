"""Writes files so that each appears whole or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=2).encode() + b"\n")


def write_whole(path: Path, content: bytes | Callable[[BinaryIO], object]) -> None:
    with _drafted(path) as draft, draft.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            content(file)


def link_whole(source: Path, path: Path) -> None:
    """Makes `path` a second name for `source`, or a copy of it on a disk that has no hard links."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _drafted(path) as draft:
        try:
            os.link(source, draft, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, draft, follow_symlinks=False)


@contextmanager
def _drafted(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` if the block succeeds."""
    # The name has the process id, since `report` may write beside a command that is still running.
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        draft.unlink(missing_ok=True)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def files_under(folder: Path) -> list[Path]:
    """Lists every file and link at any depth, relative to the folder. Links are not followed."""
    found = []
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [Path(parent, name).relative_to(folder) for name in (*files, *links)]
    return sorted(found)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())
