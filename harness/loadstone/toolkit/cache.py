"""Keeps files that are slow to make, under a key made from everything that shaped them."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from loadstone.sdk.errors import RunError
from loadstone.toolkit.extras import installed_version


def fingerprint(*parts: Any) -> str:
    """Returns a digest of plain data, in which a path stands for its file's content."""

    def content(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=content).encode()).hexdigest()[:32]


def cached(kind: str, key: Any, build: Callable[[Path], None], libraries: Sequence[str] = ()) -> Path:
    """Returns the folder that `build` filled for this key and these libraries' versions, now or earlier.

    It is built again if any file that `build` wrote is missing or has changed.
    """
    versions = {library: installed_version(library) for library in libraries}
    folder = cache_root() / kind / fingerprint(key, versions)
    if _is_intact(folder):
        return folder
    # Imported here, since checking a config needs this module and no lock.
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Several nodes may start together; one builds and the rest wait.
        with FileLock(folder.with_suffix(".lock")):
            if not _is_intact(folder):
                _build(folder, build)
    except OSError as error:
        raise RunError(
            f"cannot write to the cache at {folder.parent}: {error.strerror or error}. "
            "Free some space, or set LOADSTONE_CACHE to another folder."
        ) from error
    return folder


def _is_intact(folder: Path) -> bool:
    try:
        digests = json.loads(_manifest(folder).read_bytes())
        return folder.is_dir() and all(fingerprint(folder / name) == digest for name, digest in digests.items())
    except (OSError, ValueError, AttributeError):
        return False


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    if folder.exists() and _manifest(folder).exists():
        logging.getLogger("loadstone").warning("The cache entry %s is damaged, and is being built again.", folder)
    draft = folder.with_suffix(".partial")
    _manifest(folder).unlink(missing_ok=True)
    for stale in (folder, draft):
        shutil.rmtree(stale, ignore_errors=True)
        stale.unlink(missing_ok=True)
    draft.mkdir()
    try:
        build(draft)
        digests = {str(file.relative_to(draft)): fingerprint(file) for file in draft.rglob("*") if file.is_file()}
        _manifest(folder).write_text(json.dumps(digests))
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _manifest(folder: Path) -> Path:
    """Returns the file that lists each file's digest. It lies beside the folder, which holds only what was built."""
    return folder.with_suffix(".json")


def cache_root() -> Path:
    if chosen := os.environ.get("LOADSTONE_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loadstone"
