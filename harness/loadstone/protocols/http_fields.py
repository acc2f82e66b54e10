"""HTTP details that the client and the node must agree on."""

import zlib

from loadstone.errors import InputError


class TooLargeError(InputError):
    pass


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
