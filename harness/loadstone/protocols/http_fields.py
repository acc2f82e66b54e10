"""Decompresses an HTTP body within a limit, for the client and the node alike."""

import io
import zlib

from loadstone.sdk.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
# zlib copies whatever follows a member's end, so with many members it must be given little at a time.
_FEED_BYTES = 32 << 10


class TooLargeError(InputError):
    """A body is over the limit once it is decompressed."""


def decompress(encoding: bytes, body: bytes, limit: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding == b"identity":
        return body
    if encoding not in (b"gzip", b"x-gzip", b"deflate"):
        raise InputError(f"the Content-Encoding is {encoding[:20]!r}; only gzip and deflate are read.")
    # gzip or zlib by their own headers, then the bare stream that some servers call deflate.
    for window in (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS):
        try:
            if (plain := _inflate(body, window, limit)) is not None:
                return plain
        except zlib.error:
            continue
    raise InputError(f"the body is not a whole {encoding.decode()} stream.")


def _inflate(body: bytes, window: int, limit: int) -> bytes | None:
    """Decompresses the stream and any gzip members after it, or gives None if the last is cut short."""
    plain, stream, position = io.BytesIO(), zlib.decompressobj(window), 0
    while piece := body[position : position + _FEED_BYTES]:
        plain.write(stream.decompress(piece, limit + 1 - plain.tell()))
        if plain.tell() > limit:
            raise TooLargeError(f"the body is over {limit:,} bytes once decompressed.")
        position += len(piece) - len(stream.unused_data)
        if stream.eof:
            if not body.startswith(_GZIP_MAGIC, position):
                return plain.getvalue()
            stream = zlib.decompressobj(window)
    return None
