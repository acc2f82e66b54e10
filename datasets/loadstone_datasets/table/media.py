"""Reads the images and sounds that a table's cells name or, in Parquet, hold."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import ImageRecipe, InputError, Sound, TableFile, require

Medium: TypeAlias = Literal["image", "audio"]

_SUFFIXES: dict[Medium, tuple[str, ...]] = {
    "image": (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    "audio": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"),
}
_SIGNATURES: dict[Medium, tuple[bytes, ...]] = {
    "image": (b"\xff\xd8\xff", b"\x89PNG", b"GIF8"),
    "audio": (b"RIFF", b"fLaC", b"OggS", b"ID3"),
}


def medium_of(table: TableFile, column: str) -> Medium | None:
    """Goes by the column's first cell."""
    name, content = _name_and_content(table.first(column))
    for medium, suffixes in _SUFFIXES.items():
        if name.lower().endswith(suffixes) and (content or "://" not in name):
            return medium
    if content[8:12] == b"WEBP":
        return "image"
    return next((medium for medium, starts in _SIGNATURES.items() if content.startswith(starts)), None)


class MediaColumn:
    def __init__(self, table: TableFile, column: str, folder: Path, rows: Iterable[int]) -> None:
        """Checks that every one of these rows has its file."""
        self._table, self._column, self._folder = table, column, folder
        self._cells = table.cells(column)
        self.files = [source for row in rows if isinstance(source := self._source(row), Path)]

    def encoded(self, row: int) -> bytes:
        source = self._source(row)
        try:
            return source if isinstance(source, bytes) else source.read_bytes()
        except OSError as error:
            raise self._unusable(row, f"it cannot be read ({error.strerror})") from error

    def image(self, row: int, recipe: ImageRecipe) -> NDArray[Any]:
        encoded = self.encoded(row)
        try:
            return recipe.normalise(recipe.pixels(encoded))
        except InputError as error:
            raise self._unusable(row, str(error)) from error

    def waveform(self, row: int, rate: int) -> NDArray[np.float32]:
        """Returns one channel at this rate, from -1 to 1."""
        require("audio", "soundfile", "soxr")
        encoded = self.encoded(row)
        try:
            return Sound(encoded).waveform(rate)
        except InputError as error:
            raise self._unusable(row, str(error)) from error

    def place(self, row: int) -> str:
        source = self._source(row)
        what = source if isinstance(source, Path) else f"'{self._column}'"
        return f"{self._table.place(row)}: {what}"

    def _source(self, row: int) -> Path | bytes:
        name, content = _name_and_content(self._cells[row].as_py())
        if content:
            return content
        file = self._folder / name.replace("\\", "/")
        # Path.is_file would raise for text that is too long to be a name.
        if not os.path.isfile(file):  # noqa: PTH113
            raise InputError(
                f"{self._table.place(row)}: '{self._column}' names {name[:200]!r}, which is no file in {self._folder}. "
                f"Set dataset.folder to where the files are or, if this is plain text, dataset.media: "
                f"{{{self._column}: none}}."
            )
        return file

    def _unusable(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.place(row)}: {reason}. Replace it, or remove the row.")


def _name_and_content(cell: object) -> tuple[str, bytes]:
    # Hugging Face stores a file as its `bytes`, its `path`, or both.
    name, content = (cell.get("path"), cell.get("bytes")) if isinstance(cell, dict) else (cell, cell)
    return name.strip() if isinstance(name, str) else "", content if isinstance(content, bytes) else b""
