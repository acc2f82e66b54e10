"""Sets up and silences the standard streams."""

import logging
import os
from pathlib import Path
from typing import TextIO


def discard_output(*streams: TextIO) -> None:
    """Silence streams that nobody reads any more, so that the command can go on and save its results."""
    with Path(os.devnull).open("w") as nowhere:
        for stream in streams:
            os.dup2(nowhere.fileno(), stream.fileno())


def streams_are_one() -> bool:
    """Say whether stdout and stderr go to the same terminal or log."""
    return os.path.sameopenfile(1, 2)


class _WarningLabeller(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        return f"warning: {message}" if record.levelno >= logging.WARNING else message


def show_log() -> None:
    """Send the log to stderr, for a node, which shows its progress that way."""
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningLabeller())
    logger = logging.getLogger("loadstone")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
