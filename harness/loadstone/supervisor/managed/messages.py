"""Defines what the supervisor and a server's keeper say to each other."""

from dataclasses import dataclass, field
from pathlib import Path

# Between SIGTERM and SIGKILL. After as long again, a process that cannot be ended is left.
GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class Start:
    words: list[str] = field(repr=False)
    secrets: list[str] = field(repr=False)
    log: Path


@dataclass(frozen=True)
class Started:
    # By `time.monotonic`, which processes on one machine share.
    time: float


@dataclass(frozen=True)
class MoveLog:
    path: Path


@dataclass(frozen=True)
class LogMoved:
    # Where it now is, which is where it was if it could not be moved.
    path: Path


@dataclass(frozen=True)
class Ended:
    # Such as "exited with code 1".
    how: str
