"""Files that are slow to make, kept under a key made from everything that shaped them."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from loadstone.errors import RunError


def fingerprint(*parts: Any) -> str:
    """A digest of plain data, in which a path stands for its file's content."""

    def content(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=content).encode()).hexdigest()[:32]


def cached(kind: str, key: Any, build: Callable[[Path], None], libraries: Sequence[str] = ()) -> Path:
    """The folder that `build` filled for this key and these libraries' versions, now or earlier."""
    versions = {library: version(library) for library in libraries}
    folder = cache_root() / kind / fingerprint(key, versions)
    if folder.is_dir():
        return folder
    draft = folder.with_suffix(".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Several nodes may start together; one builds and the rest wait.
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    build(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise RunError(
            f"cannot write to the cache at {folder.parent}: {error.strerror or error}. "
            "Free some space, or set LOADSTONE_CACHE to another folder."
        ) from error
    return folder


def cache_root() -> Path:
    if chosen := os.environ.get("LOADSTONE_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loadstone"
