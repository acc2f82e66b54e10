"""Writes and reads the Server-Timing header, in which a server reports where a request's time went."""

import re

from loadstone.target import UNKNOWN

_OURS = re.compile(rb"queue;dur=(\d{1,9}\.\d+), compute;dur=(\d{1,9}\.\d+), batch;desc=(\d{1,9})$")
_METRIC = re.compile(rb'(queue|compute|batch)\s*;[^,]*?(?:dur|desc)="?(\d{1,9}(?:\.\d+)?)')


def server_timing(queue: int, compute: int, batch: int) -> bytes:
    """The header's line, from nanoseconds and an item count."""
    return b"Server-Timing: queue;dur=%.4f, compute;dur=%.4f, batch;desc=%d\r\n" % (queue / 1e6, compute / 1e6, batch)


def parse_server_timing(value: bytes) -> tuple[int, int, int]:
    if ours := _OURS.match(value):
        return int(float(ours[1]) * 1e6), int(float(ours[2]) * 1e6), int(ours[3])
    found = dict(_METRIC.findall(value))
    scales = {b"queue": 1e6, b"compute": 1e6, b"batch": 1}
    queue, compute, batch = (
        int(float(found[name]) * scale) if name in found else UNKNOWN for name, scale in scales.items()
    )
    return queue, compute, batch
