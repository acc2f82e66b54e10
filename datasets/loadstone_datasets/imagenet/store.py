"""Keeps decoded images on disk by content and recipe, so that memory holds only the loaded set."""

import logging
import os
import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from loadstone import ImageRecipe, InputError, RunError, cached, fingerprint
from loadstone_datasets.imagenet.listing import Entry

# Raise this when decoding changes, so that older pixels are not reused.
_CACHE_VERSION = 2
# Each file holds the pixels, then their checksum.
_CHECKSUM_BYTES = 4


class PixelStore:
    def __init__(self, entries: Sequence[Entry], recipe: ImageRecipe) -> None:
        """Decodes all that is not yet stored intact, so that a corrupt image shows before timing."""
        self._recipe = recipe
        self._folder = cached("images", [recipe.geometry, _CACHE_VERSION], lambda folder: None, ["pillow"])
        if len(entries) > 1000:
            logging.getLogger("loadstone").info("Checking %s images, and decoding any new ones.", f"{len(entries):,}")
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            self.digests = list(pool.map(self._store, entries))
        finally:
            pool.shutdown(cancel_futures=True)

    def pixels(self, index: int) -> NDArray[np.uint8]:
        stored = np.fromfile(self._folder / self.digests[index], np.uint8)
        return stored[:-_CHECKSUM_BYTES].reshape(*self._recipe.size, 3)

    def _store(self, entry: Entry) -> str:
        try:
            digest = fingerprint(entry.file)
        except OSError as error:
            raise InputError(f"cannot read {entry.file}: {error.strerror}. Check its permissions.") from error
        stored = self._folder / digest
        if not _is_intact(stored):
            try:
                self._write(stored, self._recipe.read(entry.file))
            except InputError as error:
                raise InputError(f"{entry.place}: {error}" if entry.place else str(error)) from error
        return digest

    def _write(self, stored: Path, pixels: NDArray[np.uint8]) -> None:
        draft = stored.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        content = pixels.tobytes()
        try:
            draft.write_bytes(content + _checksum(stored, content))
            draft.replace(stored)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise RunError(
                f"cannot write to {self._folder}: {error.strerror}. Free some space, or set LOADSTONE_CACHE."
            ) from error


def _is_intact(stored: Path) -> bool:
    try:
        content = stored.read_bytes()
    except OSError:
        return False
    return content[-_CHECKSUM_BYTES:] == _checksum(stored, content[:-_CHECKSUM_BYTES])


def _checksum(stored: Path, pixels: bytes) -> bytes:
    # The name goes into it, so that another image's file does not pass.
    return zlib.crc32(pixels, zlib.crc32(stored.name.encode())).to_bytes(_CHECKSUM_BYTES)
