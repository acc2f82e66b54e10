"""Copies a server's output to its log, less any secrets, and quotes the log's end."""

import os
import re
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO

from loadstone.dispatch.redaction import SECRETS, redact
from loadstone.toolkit.files import write_whole

_LONGEST_LINE = 1 << 16
_QUOTED_LINES, _QUOTED_WIDTH, _QUOTED_BYTES = 15, 300, 1 << 18
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("ab", buffering=0)
        self._lock = threading.Lock()

    def copy(self, output: IO[bytes]) -> None:
        """Read to the end. This goes on when the disk is full, since a server stalls if nobody reads."""
        while line := output.readline(_LONGEST_LINE):
            hidden = SECRETS.hide(line.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            with self._lock, suppress(OSError):
                self._file.write(hidden)

    def move_to(self, path: Path) -> None:
        """Go on in another file, after what that holds from the earlier part of a resumed command."""

        def join(joined: BinaryIO) -> None:
            for part in filter(Path.exists, (path, self.path)):
                with part.open("rb") as file:
                    shutil.copyfileobj(file, joined)

        with self._lock, suppress(OSError):
            write_whole(path, join)
            old_file, self._file = self._file, path.open("ab", buffering=0)
            old_path, self.path = self.path, path
            old_file.close()
            old_path.unlink()


def last_lines(path: Path) -> list[str]:
    """Give the end of a log, fit for a terminal."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _QUOTED_BYTES))
        lines = [line for line in _COLOUR.sub("", file.read().decode(errors="replace")).splitlines() if line.strip()]
        return [redact(line[:_QUOTED_WIDTH]) for line in lines[-_QUOTED_LINES:]]
    return []
