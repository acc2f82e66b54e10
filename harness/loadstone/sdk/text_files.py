"""Reads text files in the encodings that editors really save."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadstone.sdk.errors import InputError

MAX_BYTES = 1 << 20
MAX_LINE = 256 << 20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for settings. Check that it is the right file.")
    try:
        return raw.decode(_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from error


def read_lines(path: Path, *, strip: bool = True) -> Iterator[tuple[int, str]]:
    """Streams the lines that are not blank, with their numbers. The file may be gzipped."""
    try:
        with path.open("rb") as file:
            opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as file:
            encoding = _encoding(file.read(4))
        # Bytes that are not UTF-8 are kept, as they are in file names.
        errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
        with opener(path, "rt", encoding=encoding, errors=errors) as lines:
            for number, line in enumerate(iter(lambda: lines.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise InputError(f"{path}:{number}: the line is over 256 MiB. Check that it is the right file.")
                # A spreadsheet saves an empty row as its separators.
                if (text := line.lstrip("\ufeff").strip()).strip(",;"):
                    yield number, text if strip else line.lstrip("\ufeff").rstrip("\n")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy or download it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in raw[:2]:
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8-sig"
