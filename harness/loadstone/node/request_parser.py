"""Parses a connection's bytes into requests, within the node's limits. It uses no socket and no clock."""

from collections.abc import Callable
from http import HTTPStatus
from typing import TypeAlias

import httptools

from loadstone.node.body_memory import BodyMemory
from loadstone.node.buffers import SMALL_READ
from loadstone.protocols.kserve_codec import LENGTH_KEY

MAX_HEAD_BYTES = 32 << 10
MAX_HEADERS = 100
# Small parts of a body are joined once there are this many.
_MOST_SMALL_PARTS = 4096
_SMALL_PART_BYTES = 4096

# By lower-case name.
RequestHeaders: TypeAlias = dict[bytes, bytes]
ReplyHeaders: TypeAlias = tuple[tuple[str, str], ...]
# Takes a request's method, URL and headers before its body is read, and may raise RefusedError.
CheckHead: TypeAlias = Callable[[bytes, bytes, RequestHeaders], None]


class RefusedError(Exception):
    """Says that a request is refused, and what to reply."""

    def __init__(self, status: int, message: str, headers: ReplyHeaders = ()) -> None:
        self.status = status
        self.message = message
        self.headers = headers


class RequestParser:
    """Takes bytes in pieces of any size, and calls back as requests come out of them.

    `on_request` gets each whole request: its method, URL, headers and body, and whether the connection stays open.
    `on_expect_continue` is called when a client waits for leave to send its body. `on_large_body` is called each time
    that a body of over SMALL_READ bytes grows, with its size so far and its declared length, if it has one.
    """

    def __init__(
        self,
        max_body: int,
        *,
        on_request: Callable[[bytes, bytes, RequestHeaders, bytes | memoryview, bool], None],
        on_expect_continue: Callable[[], None],
        on_large_body: Callable[[int, int | None], None],
        check_head: CheckHead | None = None,
    ) -> None:
        # Whether a request has begun and not ended, and how many have begun in all.
        self.arriving = False
        self.begun = 0
        # The method of the request that is arriving. It is empty until the head has ended.
        self.method = b""
        # Where the rest of a placed body belongs.
        self.space: memoryview | None = None
        self._placed: memoryview | None = None
        self._max_body = max_body
        self._on_request = on_request
        self._on_expect_continue = on_expect_continue
        self._on_large_body = on_large_body
        self._check_head = check_head
        self._httptools = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: RequestHeaders = {}
        self._keep_alive = False
        self._declared_length = 0
        self._parts: list[bytes] = []
        self._head_bytes = self._header_count = self._body_bytes = 0
        # httptools keeps an unfinished header without telling us, so we count the bytes that lead to no callback.
        self._unreported_bytes = 0
        self._ended_one = False

    def feed(self, data: bytes | memoryview) -> None:
        """Parse the next bytes, and keep no reference to them. After a RefusedError, no more may be fed."""
        size = len(data)
        self._unreported_bytes += size
        self._ended_one = False
        try:
            self._httptools.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, RefusedError):
                raise error.__context__ from None
            if isinstance(error, httptools.HttpParserCallbackError):
                raise
            raise RefusedError(HTTPStatus.BAD_REQUEST, f"this is not valid HTTP/1.1 ({error}).") from None
        if self.arriving and not self.method and not self._ended_one:
            # All of these bytes belong to a head that has not ended.
            self._unreported_bytes = max(self._unreported_bytes, size)
        if self._unreported_bytes > MAX_HEAD_BYTES:
            raise _head_too_large()

    def unplaced_tensor_bytes(self) -> int:
        """Give the length of the body that is arriving, if it is large, of binary tensors, and not yet `place`d."""
        headers = self._headers
        if self.space or not self.method or self._declared_length <= SMALL_READ or b"content-encoding" in headers:
            return 0
        return self._declared_length if headers.get(LENGTH_KEY, b"").isdigit() else 0

    def place(self, memory: BodyMemory) -> None:
        """Set memory aside for the whole body. The rest of it then goes straight into `space`, and is not fed."""
        # The tensors start after the JSON, and a model may want them aligned.
        self._placed = memory.take(self._declared_length, aligned_at=int(self._headers[LENGTH_KEY][-9:]))
        self._placed[: self._body_bytes] = b"".join(self._parts)
        self._parts.clear()
        self.space = self._placed[self._body_bytes :]

    def filled(self, count: int) -> None:
        """Note that this many bytes were written at the start of `space`."""
        assert self._placed is not None
        self._body_bytes += count
        self._on_large_body(self._body_bytes, self._declared_length)
        if self._body_bytes < self._declared_length:
            self.space = self._placed[self._body_bytes :]
            return
        method, url, headers, body = self.method, self._url, self._headers, self._placed
        self.discard()
        # The old one is still waiting for the body.
        self._httptools = httptools.HttpRequestParser(self)
        self._on_request(method, url, headers, body, self._keep_alive)

    def discard(self) -> None:
        """Forget the request that is arriving. No more may be fed."""
        self.space = self._placed = None
        self.arriving = False
        self.method = self._url = b""
        self._headers = {}
        self._parts.clear()

    # httptools calls the methods below by their names.

    def on_message_begin(self) -> None:
        self.arriving = True
        self.begun += 1
        self._head_bytes = self._header_count = self._body_bytes = self._unreported_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._url += part
        self._head_bytes += len(part)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise _head_too_large()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value
        self._head_bytes += len(name) + len(value)
        self._header_count += 1
        if self._head_bytes > MAX_HEAD_BYTES or self._header_count > MAX_HEADERS:
            raise _head_too_large()

    def on_headers_complete(self) -> None:
        parser, headers = self._httptools, self._headers
        self._unreported_bytes = 0
        self.method, self._keep_alive = parser.get_method(), parser.should_keep_alive()
        if self._check_head:
            self._check_head(self.method, self._url, headers)
        if parser.should_upgrade():
            raise RefusedError(HTTPStatus.BAD_REQUEST, "this node speaks HTTP/1.1 only. Send no Upgrade header.")
        self._declared_length = int(headers.get(b"content-length", 0))
        if self._declared_length > self._max_body:
            raise self._body_too_large()
        if b"expect" in headers and headers[b"expect"].lower() == b"100-continue":
            self._on_expect_continue()

    def on_body(self, part: bytes) -> None:
        parts = self._parts
        parts.append(part)
        self._body_bytes += len(part)
        self._unreported_bytes = 0
        if self._body_bytes > self._max_body:
            raise self._body_too_large()
        if self._body_bytes > SMALL_READ:
            self._on_large_body(self._body_bytes, self._declared_length or None)
        if len(parts) > _MOST_SMALL_PARTS and len(parts[-_MOST_SMALL_PARTS]) < _SMALL_PART_BYTES:
            # A body of one-byte chunks would otherwise cost forty times its size.
            parts[-_MOST_SMALL_PARTS:] = [b"".join(parts[-_MOST_SMALL_PARTS:])]

    def on_message_complete(self) -> None:
        method, url, headers, body = self.method, self._url, self._headers, b"".join(self._parts)
        # As `discard` does, without the cost of a call for each request.
        self.arriving = False
        self.method = self._url = b""
        self._headers = {}
        self._parts.clear()
        self._unreported_bytes, self._ended_one = 0, True
        self._on_request(method, url, headers, body, self._keep_alive)

    def _body_too_large(self) -> RefusedError:
        return RefusedError(413, f"the body is over this node's serve.max_body of {self._max_body:,} bytes.")


def _head_too_large() -> RefusedError:
    return RefusedError(431, f"a request may have at most {MAX_HEADERS} headers and {MAX_HEAD_BYTES:,} bytes of them.")
