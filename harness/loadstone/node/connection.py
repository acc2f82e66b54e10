"""One HTTP/1.1 connection to a node: parsing, limits, and replies in the order of their requests."""

import asyncio
from collections import deque
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from typing import Any, Protocol

import httptools
import orjson

from loadstone.config.serve import Serve
from loadstone.node.buffers import PATIENCE_SECONDS, SMALL_READ, Buffers, Uploads
from loadstone.node.outgoing import SLICE_BYTES, Outgoing

MAX_HEAD_BYTES = 32 << 10
MAX_HEADERS = 100
# Reading pauses while this many pipelined requests await their replies.
MAX_PIPELINED = 64
# After a refusal we keep reading this long, because closing on unread data would destroy the reply.
_LINGER_SECONDS = 2.0
# A client that has closed its half is probed after this long, and again at twice each wait.
_FIRST_PROBE_SECONDS = 0.005
_JSON = (("Content-Type", "application/json"),)


class Exchange:
    """A request, and the place for its reply."""

    __slots__ = ("body", "connection", "headers", "keep_alive", "method", "reply", "ticket", "uploads", "url")

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.method = self.url = self.body = b""
        self.headers: dict[bytes, bytes] = {}
        self.keep_alive = False
        self.reply: bytes | None = None
        self.ticket = -1
        # The share that counts the body, unless it is too small to count.
        self.uploads: Uploads | None = None

    def drop_body(self) -> None:
        size, self.body = len(self.body), b""
        if uploads := self.uploads:
            self.uploads = None
            uploads.whole -= 1
            uploads.release(size)

    def respond(self, status: int, headers: tuple[tuple[str, str], ...], body: bytes, lines: bytes = b"") -> None:
        """`lines` are further headers, already rendered."""
        connection = self.connection
        if connection.draining and connection.pending and self is connection.pending[-1]:
            self.keep_alive = False
        head = _render_head(status, headers, len(body), self.keep_alive)
        connection.send(self, b"".join((head, lines, b"\r\n", b"" if self.method == b"HEAD" else body)))

    def refuse(self, status: int, message: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        self.drop_body()
        self.connection.front.count_refusal(status)
        self.respond(status, _JSON + headers, orjson.dumps({"error": message.encode(errors="replace").decode()}))


class RefusedError(Exception):
    def __init__(self, status: int, message: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        self.refusal = status, message, headers


class Front(Protocol):
    settings: Serve
    buffers: Buffers
    connections: set["Connection"]

    def admit(self, exchange: Exchange) -> None:
        """Sees a request before its body is read, and may raise RefusedError."""

    def handle(self, exchange: Exchange) -> None: ...

    def abandon(self, exchange: Exchange) -> None:
        """Nobody is left to read this one's reply."""

    def count_refusal(self, status: int) -> None: ...


class Connection(asyncio.BufferedProtocol):
    def __init__(self, front: Front) -> None:
        self.front = front
        self.pending: deque[Exchange] = deque()
        self.draining = self.lost = False
        self._buffers = front.buffers
        self._max_body = front.settings.max_body
        self._parser = httptools.HttpRequestParser(self)
        self._arriving: Exchange | None = None
        self._awaits_continue = False
        self._chunks: list[bytes] = []
        # The share that counts the body now arriving, how much of it is counted, and when it last grew.
        self._uploads: Uploads | None = None
        self._counted = 0
        self._grew = 0.0
        self._completed = 0
        self._head_bytes = self._header_count = self._body_bytes = self._stalled_bytes = 0
        # When the request now arriving began, or else when we last wrote.
        self._since = monotonic()
        self._deaf = self._lingering = self._paused = self._awaits_room = False
        self._paused_at = 0.0

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._outgoing = Outgoing(transport, self._buffers.replies)
        self.front.connections.add(self)
        if len(self.front.connections) > (most := self.front.settings.max_connections):
            self._give_up(HTTPStatus.SERVICE_UNAVAILABLE, f"the node already has its {most} connections.")

    def connection_lost(self, error: Exception | None) -> None:
        self.front.connections.discard(self)
        self.lost = self._deaf = True
        self._forget_arriving()
        for exchange in self.pending:
            self.front.abandon(exchange)
        self.pending.clear()
        self._outgoing.close()

    def eof_received(self) -> bool:
        """A client may close its half and still wait for the replies. One that has closed both looks the same."""
        self._deaf = self.draining = True
        self._forget_arriving()
        if not self.pending or not self._transport.can_write_eof():
            return False
        asyncio.get_running_loop().call_later(_FIRST_PROBE_SECONDS, self._probe, _FIRST_PROBE_SECONDS)
        return True

    def pause_writing(self) -> None:
        self._outgoing.block()
        self._throttle()

    def resume_writing(self) -> None:
        self._outgoing.unblock()
        if self._arriving is None:
            self._since = monotonic()
        # Not from inside the transport's own write.
        asyncio.get_running_loop().call_soon(self._write_replies)

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._uploads and self._uploads.admits(self):
            return self._buffers.large_read
        return self._buffers.small_read

    def buffer_updated(self, nbytes: int) -> None:
        if self._deaf:
            return
        # The parser hoards an unfinished header in silence, so count the bytes that lead to no callback.
        self._stalled_bytes += nbytes
        completed = self._completed
        try:
            self._parser.feed_data(self._buffers.large_read[:nbytes])
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, RefusedError):
                self._give_up(*error.__context__.refusal)
            elif isinstance(error, httptools.HttpParserCallbackError):
                raise
            elif not self._deaf:
                self._give_up(HTTPStatus.BAD_REQUEST, f"this is not valid HTTP/1.1 ({error}).")
        if completed == self._completed and self._arriving and not self._arriving.method:
            # All of this read belongs to a head that has not ended.
            self._stalled_bytes = max(self._stalled_bytes, nbytes)
        if self._stalled_bytes > MAX_HEAD_BYTES and not self._deaf:
            self._give_up(*_head_too_large().refusal)
        if (uploads := self._uploads) and uploads.used >= uploads.size:
            uploads.join(self)
            self._awaits_room = not uploads.admits(self)
            self._throttle()

    def on_message_begin(self) -> None:
        self._arriving = Exchange(self)
        self._head_bytes = self._header_count = self._body_bytes = self._stalled_bytes = 0
        self._since = monotonic()

    def on_url(self, part: bytes) -> None:
        assert self._arriving is not None
        self._arriving.url += part
        self._head_bytes += len(part)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise _head_too_large()

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._arriving is not None
        self._arriving.headers[name.lower()] = value
        self._head_bytes += len(name) + len(value)
        self._header_count += 1
        if self._head_bytes > MAX_HEAD_BYTES or self._header_count > MAX_HEADERS:
            raise _head_too_large()

    def on_headers_complete(self) -> None:
        exchange, parser = self._arriving, self._parser
        assert exchange is not None
        self._stalled_bytes = 0
        exchange.method, exchange.keep_alive = parser.get_method(), parser.should_keep_alive()
        self.front.admit(exchange)
        if parser.should_upgrade():
            raise RefusedError(HTTPStatus.BAD_REQUEST, "this node speaks HTTP/1.1 only. Send no Upgrade header.")
        if int(exchange.headers.get(b"content-length", 0)) > self._max_body:
            raise self._body_too_large()
        if b"expect" in exchange.headers:
            self._awaits_continue = exchange.headers[b"expect"].lower() == b"100-continue"
            self._write_replies()

    def on_body(self, part: bytes) -> None:
        self._chunks.append(part)
        self._body_bytes += len(part)
        self._stalled_bytes = 0
        if self._body_bytes > self._max_body:
            raise self._body_too_large()
        if self._body_bytes > SMALL_READ:
            self._count_upload()
        if len(self._chunks) > 4096 and len(self._chunks[-4096]) < 4096:
            # A body of one-byte chunks would otherwise cost forty times its size.
            self._chunks[-4096:] = [b"".join(self._chunks[-4096:])]

    def on_message_complete(self) -> None:
        exchange, self._arriving = self._arriving, None
        assert exchange is not None
        exchange.body = b"".join(self._chunks)
        self._chunks.clear()
        if uploads := self._uploads:
            # The exchange takes over the bytes that were counted.
            exchange.uploads, self._counted = uploads, 0
            uploads.whole += 1
            self._end_upload(uploads)
        self._awaits_continue, self._stalled_bytes = False, 0
        self._completed += 1
        self._deaf = not exchange.keep_alive
        self.pending.append(exchange)
        if len(self.pending) >= MAX_PIPELINED:
            self._throttle()
        self.front.handle(exchange)

    def missing_bytes(self) -> int:
        return (self._declared_length() or self._max_body) - self._body_bytes

    def resume_upload(self) -> None:
        if self._awaits_room:
            self._awaits_room = False
            self._throttle()

    def send(self, exchange: Exchange, reply: bytes) -> None:
        """Write the reply when those before it have gone."""
        pending, outgoing, transport = self.pending, self._outgoing, self._transport
        if self.lost or self._lingering or transport.is_closing():
            if exchange in pending:
                pending.remove(exchange)
        elif pending[0] is exchange and not (outgoing.blocked or outgoing.offset) and len(reply) <= SLICE_BYTES:
            transport.write(reply)
            pending.popleft()
            if self._arriving is None:
                self._since = monotonic()
            if not exchange.keep_alive:
                self._finish()
            if pending or self._paused or self._awaits_continue:
                self._write_replies()
        else:
            exchange.reply, exchange.url, exchange.body, exchange.headers = reply, b"", b"", {}
            outgoing.hold(reply)
            self._write_replies()
            # One read can hold thousands of tiny requests, which pausing comes too late to stop.
            replies = self._buffers.replies
            if len(pending) > 2 * MAX_PIPELINED and replies.used >= replies.size:
                transport.abort()

    def check_clock(self, now: float) -> None:
        settings, waited = self.front.settings, now - self._since
        if self._has_stopped_reading(now) or (self._paused and self._was_reset()):
            self._transport.abort()
        elif self._lingering:
            if waited > (settings.idle_timeout if self._transport.get_write_buffer_size() else _LINGER_SECONDS):
                self._transport.abort()
        elif self._arriving and not self._deaf:
            if not self._paused:
                self._check_arrival(now)
        elif not self.pending and not self._outgoing.blocked and waited > settings.idle_timeout:
            self._transport.abort()

    def drain(self) -> None:
        """Close once the requests that have begun are answered."""
        self.draining = True
        if not self.pending and (self._arriving is None or self._lingering):
            self._transport.close()

    def _write_replies(self) -> None:
        pending, transport = self.pending, self._transport
        while pending and (reply := pending[0].reply) is not None and self._outgoing.write(reply):
            exchange = pending.popleft()
            if self._arriving is None:
                self._since = monotonic()
            if not exchange.keep_alive or (self.draining and not pending and self._arriving is None):
                self._finish()
                return
        if self._awaits_continue and not pending and not self._deaf and not transport.is_closing():
            self._awaits_continue = False
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._paused:
            self._throttle()

    def _probe(self, waited: float) -> None:
        if not self.pending or self._transport.is_closing():
            return
        if self._was_reset():
            self._transport.abort()
            return
        self._outgoing.probe()
        asyncio.get_running_loop().call_later(waited, self._probe, min(2 * waited, 0.25))

    def _was_reset(self) -> bool:
        return not self._transport.is_closing() and self._outgoing.was_reset()

    def _has_stopped_reading(self, now: float) -> bool:
        outgoing = self._outgoing
        if not outgoing.held:
            return False
        still, replies = outgoing.still_for(now), self._buffers.replies
        if not outgoing.blocked:
            # Its replies wait for an earlier one, which the model cannot give until they go.
            return min(still, replies.has_held_up_the_model_for(now)) > 2 * PATIENCE_SECONDS
        if self._uploads and self._uploads.holds_up_others(self) and still > PATIENCE_SECONDS:
            return True
        held_up = replies.has_held_up_the_model_for(now)
        return still > self.front.settings.idle_timeout or min(still, held_up) > PATIENCE_SECONDS

    def _check_arrival(self, now: float) -> None:
        uploads, timeout = self._uploads, self.front.settings.request_timeout
        if now - self._since > timeout:
            self._give_up(HTTPStatus.REQUEST_TIMEOUT, f"the request took over {timeout:g} s to arrive.")
        elif uploads and now - self._grew > PATIENCE_SECONDS and uploads.holds_up_others(self):
            self._give_up(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "the body stopped arriving while other requests waited for its room in serve.max_buffered.",
            )

    def _declared_length(self) -> int | None:
        length = self._arriving.headers.get(b"content-length") if self._arriving else None
        return int(length) if length else None

    def _count_upload(self) -> None:
        if self._uploads is None:
            self._uploads = self._buffers.uploads_for(self._declared_length())
        self._uploads.used += self._body_bytes - self._counted
        self._counted, self._grew = self._body_bytes, monotonic()

    def _end_upload(self, uploads: Uploads) -> None:
        counted, self._counted, self._uploads = self._counted, 0, None
        uploads.line.pop(self, None)
        self.resume_upload()
        uploads.release(counted)

    def _forget_arriving(self) -> None:
        self._arriving = None
        self._chunks.clear()
        if self._uploads:
            self._end_upload(self._uploads)

    def _give_up(self, status: int, message: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        exchange = self._arriving or Exchange(self)
        self._deaf, exchange.keep_alive = True, False
        self._forget_arriving()
        self.pending.append(exchange)
        exchange.refuse(status, message, headers)

    def _finish(self) -> None:
        self._deaf = self._lingering = True
        self._since = monotonic()
        if self.draining:
            self._transport.close()
        elif self._transport.can_write_eof():
            self._transport.write_eof()

    def _throttle(self) -> None:
        pause = self._outgoing.blocked or self._awaits_room or len(self.pending) >= MAX_PIPELINED
        if pause == self._paused or self._transport.is_closing():
            return
        self._paused, now = pause, monotonic()
        if pause:
            self._paused_at = now
            self._transport.pause_reading()
        else:
            # Our pause is not the client's slowness.
            self._since, self._grew = min(now, self._since + now - self._paused_at), now
            self._transport.resume_reading()

    def _body_too_large(self) -> RefusedError:
        return RefusedError(413, f"the body is over this node's serve.max_body of {self._max_body:,} bytes.")


def _head_too_large() -> RefusedError:
    return RefusedError(431, f"a request may have at most {MAX_HEADERS} headers and {MAX_HEAD_BYTES:,} bytes of them.")


@lru_cache(1024)
def _render_head(status: int, headers: tuple[tuple[str, str], ...], length: int, keep_alive: bool) -> bytes:
    fields = [*headers, ("Content-Length", length), ("Connection", "keep-alive" if keep_alive else "close")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    return f"HTTP/1.1 {int(status)} {HTTPStatus(status).phrase}\r\n{lines}".encode("latin-1")
