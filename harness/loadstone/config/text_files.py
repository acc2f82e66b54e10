"""Reads small text files in the encodings that editors really save."""

import codecs
from pathlib import Path

from loadstone.errors import InputError

MAX_BYTES = 1 << 20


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


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in raw[:2]:
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8-sig"
