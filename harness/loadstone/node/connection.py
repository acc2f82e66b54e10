"""Runs one client's connection: feeds the parser, writes replies in the order of their requests, and keeps time."""

import asyncio
import socket
from collections import deque
from http import HTTPStatus
from time import monotonic
from typing import Protocol, cast

from loadstone.config.serve import Serve
from loadstone.node.buffers import SMALL_READ, Buffers
from loadstone.node.exchange import Exchange
from loadstone.node.incoming import Incoming
from loadstone.node.outgoing import SLICE_BYTES, Outgoing
from loadstone.node.request_parser import CheckHead, RefusedError, ReplyHeaders, RequestHeaders, RequestParser

# Reading pauses while this many pipelined requests await their replies.
MAX_PIPELINED = 64
# After a refusal we keep reading this long, because closing on unread data would destroy the reply.
_LINGER_SECONDS = 2.0
# A client that has closed its half is probed after this long, and again at twice each wait.
_FIRST_PROBE_SECONDS = 0.005
_LONGEST_PROBE_SECONDS = 0.25


class Handler(Protocol):
    """Answers the requests of all connections, and holds what they share."""

    settings: Serve
    buffers: Buffers
    connections: set["Connection"]
    check_head: CheckHead | None

    def handle(self, exchange: Exchange) -> None: ...

    def abandon(self, exchange: Exchange) -> None:
        """Note that nobody is left to read this exchange's reply."""

    def count_refusal(self, status: int) -> None: ...

    def recall(self) -> None:
        """Have any connection that is lent given back soon."""


class Connection(asyncio.BufferedProtocol):
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        # The requests whose replies are not yet written, oldest first.
        self.pending: deque[Exchange] = deque()
        # While it is lent, an instance's thread reads and writes its socket, and the event loop does neither.
        self.draining = self.lost = self.lent = False
        self._buffers = handler.buffers
        self._incoming = Incoming(handler.buffers, handler.settings.max_body, self._pause_or_resume)
        self._parser = RequestParser(
            handler.settings.max_body,
            on_request=self._take_request,
            on_expect_continue=self._expect_continue,
            on_large_body=self._incoming.count,
            check_head=handler.check_head,
        )
        # When the request now arriving began, or else when we last wrote.
        self._since = monotonic()
        self._awaits_continue = self._ignores_input = self._lingering = self._paused = False
        self._paused_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._outgoing = Outgoing(self._transport, self._buffers.replies)
        self.handler.connections.add(self)
        if len(self.handler.connections) > (most := self.handler.settings.max_connections):
            self._refuse_and_close(HTTPStatus.SERVICE_UNAVAILABLE, f"the node already has its {most} connections.")

    def connection_lost(self, error: Exception | None) -> None:
        self.handler.connections.discard(self)
        self.lost = True
        self._stop_parsing()
        for exchange in self.pending:
            self.handler.abandon(exchange)
        self.pending.clear()
        self._outgoing.close()

    def eof_received(self) -> bool:
        """Stay open while replies are due, since the client may have closed only its sending half."""
        self.draining = True
        self._stop_parsing()
        if not self.pending or not self._transport.can_write_eof():
            return False
        # A client that has closed both halves looks the same, until something is sent to it.
        asyncio.get_running_loop().call_later(_FIRST_PROBE_SECONDS, self._probe, _FIRST_PROBE_SECONDS)
        return True

    def pause_writing(self) -> None:
        self._outgoing.block()
        self._pause_or_resume()

    def resume_writing(self) -> None:
        self._outgoing.unblock()
        if not self._parser.arriving:
            self._since = monotonic()
        # Later, because the transport calls this from inside its own write.
        asyncio.get_running_loop().call_soon(self._write_replies)

    def get_buffer(self, sizehint: int) -> memoryview:
        incoming, space = self._incoming, self._parser.space
        if space:
            return space if incoming.uploads is None or incoming.uploads.admits(incoming) else space[:SMALL_READ]
        if incoming.uploads and incoming.uploads.admits(incoming):
            return self._buffers.large_read
        return self._buffers.small_read

    def buffer_updated(self, nbytes: int) -> None:
        if self._ignores_input:
            return
        parser = self._parser
        begun = parser.begun
        try:
            if parser.space:
                parser.filled(nbytes)
            else:
                parser.feed(self._buffers.large_read[:nbytes])
        except RefusedError as refusal:
            # Whatever follows a request that closes the connection gets no reply.
            if not self._ignores_input:
                self._refuse_and_close(refusal.status, refusal.message, refusal.headers)
        if parser.arriving and not self._ignores_input:
            if parser.begun != begun:
                self._since = monotonic()
            if (size := parser.unplaced_tensor_bytes()) and self._incoming.reserve(size):
                parser.place(self._buffers.body_memory)
        if (uploads := self._incoming.uploads) and uploads.used >= uploads.size:
            self._incoming.wait_for_room(uploads)
            self._pause_or_resume()

    def send(self, exchange: Exchange, reply: bytes) -> None:
        """Write the reply when those before it have gone."""
        pending, outgoing, transport = self.pending, self._outgoing, self._transport
        if self.lost or self._lingering or transport.is_closing():
            if exchange in pending:
                pending.remove(exchange)
        elif pending[0] is exchange and not (outgoing.blocked or outgoing.offset) and len(reply) <= SLICE_BYTES:
            transport.write(reply)
            pending.popleft()
            if not self._parser.arriving:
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

    def stream(self, exchange: Exchange, piece: bytes) -> None:
        """Write a part of a reply, or keep it while an earlier reply is due or the client is not reading."""
        if self.lost or self._lingering or self._transport.is_closing():
            return
        if self.pending[0] is exchange and not self._outgoing.blocked:
            piece, exchange.unsent = bytes(exchange.unsent or b"") + piece, None
            self._outgoing.write_piece(piece)
        else:
            exchange.unsent = exchange.unsent or bytearray()
            exchange.unsent += piece

    def check_clock(self, now: float) -> None:
        """End the connection if its client has gone, or has been too slow to send or to read."""
        if self.lent:
            return
        idle_timeout, waited = self.handler.settings.idle_timeout, now - self._since
        stopped_reading = self._outgoing.has_stalled(now, idle_timeout, self._incoming.holds_up_others())
        if stopped_reading or (self._paused and self._was_reset()):
            self._transport.abort()
        elif self._lingering:
            if waited > (idle_timeout if self._transport.get_write_buffer_size() else _LINGER_SECONDS):
                self._transport.abort()
        elif self._parser.arriving and not self._ignores_input:
            if not self._paused:
                self._check_arrival(now)
        elif not self.pending and not self._outgoing.blocked and waited > idle_timeout:
            self._transport.abort()

    def drain(self) -> None:
        """Close once the requests that have begun are answered."""
        self.draining = True
        if self.lent:
            self.handler.recall()
        elif not self.pending and (not self._parser.arriving or self._lingering):
            self._transport.close()

    def lend(self) -> socket.socket | None:
        """Stop reading, and give a handle on the socket. Give None unless it is a plain one, with nothing under way."""
        transport = self._transport
        under_way = self.pending or self._parser.arriving or self._paused or self._ignores_input or self.draining
        if under_way or transport.is_closing() or transport.get_write_buffer_size() or self.handler.settings.tls:
            return None
        handle: socket.socket = transport.get_extra_info("socket").dup()
        self.lent = True
        self._pause_or_resume()
        return handle

    def take_back(self, unanswered: bool) -> Exchange | None:
        """Read again. If a request was taken and not wholly answered, give its exchange."""
        exchange = Exchange(self, b"POST", url=b"", headers={}, body=b"", keep_alive=True) if unanswered else None
        if exchange:
            self.pending.append(exchange)
        self.lent, self._since = False, monotonic()
        self._pause_or_resume()
        return exchange

    def _take_request(
        self, method: bytes, url: bytes, headers: RequestHeaders, body: bytes | memoryview, keep_alive: bool
    ) -> None:
        exchange = Exchange(self, method, url, headers, body, keep_alive)
        if uploads := self._incoming.uploads:
            self._incoming.end_reservation()
            exchange.uploads = uploads
            self._incoming.end(uploads, whole=True)
        self._awaits_continue = False
        self._ignores_input = not keep_alive
        self.pending.append(exchange)
        if len(self.pending) >= MAX_PIPELINED:
            self._pause_or_resume()
        self.handler.handle(exchange)

    def _expect_continue(self) -> None:
        self._awaits_continue = True
        self._write_replies()

    def _write_replies(self) -> None:
        pending, transport = self.pending, self._transport
        while pending and (reply := pending[0].reply) is not None and self._outgoing.write(reply):
            exchange = pending.popleft()
            if not self._parser.arriving:
                self._since = monotonic()
            if not exchange.keep_alive or (self.draining and not pending and not self._parser.arriving):
                self._finish()
                return
        if self._awaits_continue and not pending and not self._ignores_input and not transport.is_closing():
            self._awaits_continue = False
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._paused:
            self._pause_or_resume()

    def _probe(self, waited: float) -> None:
        if not self.pending or self._transport.is_closing():
            return
        if self._was_reset():
            self._transport.abort()
            return
        # A stream's own writes find that out.
        if not self.pending[0].streaming:
            self._outgoing.probe()
        asyncio.get_running_loop().call_later(waited, self._probe, min(2 * waited, _LONGEST_PROBE_SECONDS))

    def _was_reset(self) -> bool:
        return not self._transport.is_closing() and self._outgoing.was_reset()

    def _check_arrival(self, now: float) -> None:
        timeout = self.handler.settings.request_timeout
        if now - self._since > timeout:
            self._refuse_and_close(HTTPStatus.REQUEST_TIMEOUT, f"the request took over {timeout:g} s to arrive.")
        elif self._incoming.has_stalled(now):
            self._refuse_and_close(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "the body stopped arriving while other requests waited for its room in serve.max_buffered.",
            )

    def _stop_parsing(self) -> None:
        self._ignores_input = True
        self._parser.discard()
        self._incoming.end_reservation()
        if uploads := self._incoming.uploads:
            self._incoming.end(uploads, whole=False)

    def _refuse_and_close(self, status: int, message: str, headers: ReplyHeaders = ()) -> None:
        exchange = Exchange(self, self._parser.method, url=b"", headers={}, body=b"", keep_alive=False)
        self._stop_parsing()
        self.pending.append(exchange)
        exchange.refuse(status, message, headers)

    def _finish(self) -> None:
        self._ignores_input = self._lingering = True
        self._since = monotonic()
        if self.draining:
            self._transport.close()
        elif self._transport.can_write_eof():
            self._transport.write_eof()

    def _pause_or_resume(self) -> None:
        """Read from the client only while there is room for its requests and their replies."""
        pause = self.lent or self._outgoing.blocked or self._incoming.awaits_room or len(self.pending) >= MAX_PIPELINED
        if pause == self._paused or self._transport.is_closing():
            return
        self._paused, now = pause, monotonic()
        if pause:
            self._paused_at = now
            self._transport.pause_reading()
        else:
            # Our pause does not count as the client's slowness.
            self._since = min(now, self._since + now - self._paused_at)
            self._incoming.last_grew = now
            self._transport.resume_reading()
