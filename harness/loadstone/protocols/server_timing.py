"""Writes and reads the Server-Timing header, in which a server reports where a request's time went."""

import re

from loadstone.trial.fault import UNKNOWN

_OURS = re.compile(rb"queue;dur=(\d{1,9}\.\d+), compute;dur=(\d{1,9}\.\d+), batch;desc=(\d{1,9})$")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_NUMBER = re.compile(rb"\d{1,9}(\.\d*)?([eE]-\d{1,2})?|\.\d+")
# For each metric that is read, its parameter and what to multiply that by.
_WANTED = {b"queue": (b"dur", 1e6), b"compute": (b"dur", 1e6), b"batch": (b"desc", 1)}


def server_timing(queue: int, compute: int, batch: int) -> bytes:
    """Writes the header's line, from nanoseconds and an item count."""
    return b"Server-Timing: queue;dur=%.4f, compute;dur=%.4f, batch;desc=%d\r\n" % (queue / 1e6, compute / 1e6, batch)


def generation_timing(queue: int, phase: str, duration: int) -> bytes:
    """Writes it for a language model. A stream's header goes with its first token, and so knows only the prefill."""
    return b"Server-Timing: queue;dur=%.4f, %b;dur=%.4f\r\n" % (queue / 1e6, phase.encode(), duration / 1e6)


def parse_server_timing(value: bytes) -> tuple[int, int, int]:
    """Reads the nanoseconds of queueing and of compute, and the batch's items."""
    if ours := _OURS.match(value):
        return int(float(ours[1]) * 1e6), int(float(ours[2]) * 1e6), int(ours[3])
    # Quoted text may hold commas, semicolons and even `dur=`, so only a quoted number is kept.
    plain = _QUOTED.sub(lambda quoted: quoted[1] if _NUMBER.fullmatch(quoted[1]) else b"text", value)
    found: dict[bytes, int] = {}
    for metric in plain.lower().split(b","):
        name, *parameters = (part.strip() for part in metric.split(b";"))
        wanted, scale = _WANTED.get(name, (None, 0))
        for key, _, text in (parameter.partition(b"=") for parameter in parameters):
            if key.strip() == wanted and _NUMBER.fullmatch(text.strip()):
                found.setdefault(name, int(float(text) * scale))
    return found.get(b"queue", UNKNOWN), found.get(b"compute", UNKNOWN), found.get(b"batch", UNKNOWN)
