"""Reads text files in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loadstone.sdk.errors import InputError

MAX_BYTES = 1 << 20
MAX_LINE = 256 << 20
_GZIP_SIGNATURE = b"\x1f\x8b"


def read_text(path: Path) -> str:
    """Returns the whole of a small file of settings."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for settings. Check that it is the right file.")
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise _undecodable(path, error, lines_read=0) from error
    except OSError as error:
        raise _unreadable(path, error) from error


def read_lines(path: Path, *, strip: bool = True) -> Iterator[tuple[int, str]]:
    """Streams the lines that are not blank, with their numbers. The file may be gzipped."""
    number = 0
    try:
        with _opened(path) as file, io.TextIOWrapper(file, json.detect_encoding(file.peek(4))) as text:
            while line := text.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise InputError(f"{path}:{number}: the line is over 256 MiB. Check that it is the right file.")
                # Files that were joined end to end each bring their own byte-order mark.
                line = line.lstrip("\ufeff")
                if stripped := line.strip():
                    yield number, stripped if strip else line.rstrip("\n")
    except UnicodeDecodeError as error:
        raise _undecodable(path, error, lines_read=number) from error


def read_utf8(path: Path) -> bytes:
    """Returns a whole text file as UTF-8, with line feeds for its line ends. The file may be gzipped."""
    try:
        with _opened(path) as file:
            content = file.read().removeprefix(codecs.BOM_UTF8)
        if (encoding := json.detect_encoding(content)) != "utf-8":
            content = content.decode(encoding).encode()
        elif not content.isascii():
            # Only to check it.
            content.decode()
    except UnicodeDecodeError as error:
        raise _undecodable(path, error, lines_read=0) from error
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Use a part of it.") from None
    if codecs.BOM_UTF8[0] in content:
        content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def read_start(path: Path, size: int) -> bytes:
    """Returns a file's first bytes, after any gzip."""
    with _opened(path) as file:
        return file.read(size)


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    try:
        with _open_bytes(path) as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy or download it again.") from error
    except OSError as error:
        raise _unreadable(path, error) from error


def _open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    with path.open("rb") as file:
        gzipped = file.read(2) == _GZIP_SIGNATURE
    return gzip.open(path) if gzipped else path.open("rb")


def _undecodable(path: Path, error: UnicodeDecodeError, lines_read: int) -> InputError:
    # The decoder works a block ahead of the lines that were read, and the error holds that block.
    before = error.object[: error.start].decode(error.encoding, "replace")
    line = lines_read + len(re.findall(r"\r\n?|\n", before)) + 1
    return InputError(f"{path}:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.")


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.")
