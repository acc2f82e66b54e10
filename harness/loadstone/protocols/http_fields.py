"""HTTP details that the client and the node must agree on."""

import re
import zlib

from loadstone.errors import InputError
from loadstone.target import UNKNOWN

_OUR_TIMING = re.compile(rb"queue;dur=(\d{1,9}\.\d+), compute;dur=(\d{1,9}\.\d+), batch;desc=(\d{1,9})$")
_METRIC = re.compile(rb'(queue|compute|batch)\s*;[^,]*?(?:dur|desc)="?(\d{1,9}(?:\.\d+)?)')


class TooLargeError(InputError):
    pass


def server_timing(queue: int, compute: int, batch: int) -> bytes:
    """The header's line, from nanoseconds and an item count."""
    return b"Server-Timing: queue;dur=%.4f, compute;dur=%.4f, batch;desc=%d\r\n" % (queue / 1e6, compute / 1e6, batch)


def parse_server_timing(value: bytes) -> tuple[int, int, int]:
    if ours := _OUR_TIMING.match(value):
        return int(float(ours[1]) * 1e6), int(float(ours[2]) * 1e6), int(ours[3])
    found = dict(_METRIC.findall(value))
    scales = {b"queue": 1e6, b"compute": 1e6, b"batch": 1}
    queue, compute, batch = (
        int(float(found[name]) * scale) if name in found else UNKNOWN for name, scale in scales.items()
    )
    return queue, compute, batch


def decompress(encoding: bytes, body: bytes, limit: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding == b"identity":
        return body
    if encoding not in (b"gzip", b"x-gzip", b"deflate"):
        raise InputError(f"the Content-Encoding is {encoding[:20]!r}; only gzip and deflate are read.")
    # gzip or zlib by their own headers, then the bare stream that some servers call deflate.
    for window in (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS):
        stream = zlib.decompressobj(window)
        try:
            plain = stream.decompress(body, limit + 1)
        except zlib.error:
            continue
        if len(plain) > limit:
            raise TooLargeError(f"the body is over {limit:,} bytes once decompressed.")
        if stream.eof:
            return plain
    raise InputError(f"the body is not a whole {encoding.decode()} stream.")
