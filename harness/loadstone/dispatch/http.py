"""Sends timed requests to one node over HTTP/1.1 keep-alive connections, each with one request at a time."""

import asyncio
import logging
import socket
from contextlib import suppress
from time import perf_counter_ns
from typing import cast

from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.reply_reader import HeadCache, ReplyReader
from loadstone.dispatch.request_heads import RequestHeads
from loadstone.dispatch.stream_reader import StreamReader
from loadstone.dispatch.transport import Call, OnFailure, OnReply
from loadstone.protocols.pieces import Outbound
from loadstone.trial.fault import UNKNOWN, Fault, Status

# Connections are opened ahead only this many at a time, to stay within a small listen backlog.
_OPENED_TOGETHER = 4
# A close within this many nanoseconds of a stream's end is no idle timeout.
_PROMPT_CLOSE = 500_000_000


class HttpTransport:
    """Keeps a pool of connections to one node. Use it only on its event loop."""

    def __init__(
        self,
        endpoint: Endpoint,
        on_reply: OnReply,
        on_failure: OnFailure,
        method: str = "POST",
        *,
        streams: bool = False,
    ) -> None:
        self.streams = streams
        self.on_reply = on_reply
        self.on_failure = on_failure
        # Used newest first, so that a light load stays on warm connections.
        self.idle: list[_Connection] = []
        self.keeps_alive = False
        # llama.cpp promises to keep a connection open, and then closes it after each stream.
        self.closes_after_streams = False
        self._endpoint = endpoint
        self._address: tuple[str, int] | None = None
        self._opening: set[asyncio.Task[None]] = set()
        self._payload = RequestHeads(endpoint, method).payload
        self.most_bytes = endpoint.options.max_message
        self.reply_heads = HeadCache()

    def send(self, call: Call, request: Outbound) -> None:
        call.payload = self._payload(request)
        idle = self.idle
        while idle:
            if not (connection := idle.pop()).transport.is_closing():
                connection.send(call, True)
                return
        self.send_on_new_connection(call)

    def send_on_new_connection(self, call: Call) -> None:
        connection = call.connection = _Connection(self)
        connection.call = call
        connection.opening = task = asyncio.ensure_future(self._open_for(connection, call))
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)

    def cancel(self, call: Call) -> None:
        if call.connection:
            call.connection.drop()

    async def warm(self, count: int, patience: float) -> None:
        """Opens connections ahead of need. One that fails here will fail a request later, and be reported then."""

        async def open_idle() -> None:
            connection = _Connection(self)
            await asyncio.wait_for(self._open(connection), patience)
            self.idle.append(connection)

        for _ in range(count):
            missing = min(_OPENED_TOGETHER, count - len(self.idle))
            if missing <= 0 or not self.keeps_alive:
                return
            errors = await asyncio.gather(*[open_idle() for _ in range(missing)], return_exceptions=True)
            if any(errors):
                return

    async def lend(self) -> socket.socket | None:
        """Gives up an idle connection. One under TLS cannot be moved, and is closed."""
        if not self.idle:
            return None
        connection = self.idle.pop()
        movable = not (self._endpoint.tls or connection.transport.is_closing())
        handle: socket.socket | None = connection.transport.get_extra_info("socket").dup() if movable else None
        connection.abort()
        return handle

    async def take_back(self, handle: socket.socket) -> None:
        if self._endpoint.tls:
            handle.close()
            return
        connection = _Connection(self)
        with suppress(OSError):
            await asyncio.get_running_loop().create_connection(lambda: connection, sock=handle)
            self.idle.append(connection)

    def close(self) -> None:
        while self.idle:
            self.idle.pop().abort()

    def stop_reusing(self) -> None:
        if not self.closes_after_streams:
            logging.getLogger("loadstone").info(
                "%s closed its connection after a stream, so each request now opens one.", self._endpoint.url
            )
        self.closes_after_streams, self.keeps_alive = True, False

    async def _open_for(self, connection: "_Connection", call: Call) -> None:
        try:
            await self._open(connection)
        except OSError as error:
            connection.fail(Status.CONNECTION, f"cannot connect ({error.strerror or type(error).__name__})")
        else:
            connection.opening = None
            if connection.call is call:
                connection.send(call, False)

    async def _open(self, connection: "_Connection") -> None:
        loop, endpoint = asyncio.get_running_loop(), self._endpoint
        addresses = [self._address] if self._address else await self._resolve()
        for address in addresses:
            try:
                await loop.create_connection(
                    lambda: connection, *address, ssl=endpoint.tls, server_hostname=endpoint.server_name
                )
            except OSError:
                # `localhost` may be ::1 first, with the node on 127.0.0.1.
                if address is addresses[-1]:
                    raise
            else:
                self._address = address
                return

    async def _resolve(self) -> list[tuple[str, int]]:
        endpoint = self._endpoint
        found = await asyncio.get_running_loop().getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
        return [(str(entry[4][0]), endpoint.port) for entry in found]


class _Connection(asyncio.Protocol):
    """Joins one socket to a reader, and knows which call the next reply belongs to."""

    transport: asyncio.Transport

    def __init__(self, pool: HttpTransport) -> None:
        self.call: Call | None = None
        self.opening: asyncio.Task[None] | None = None
        self._pool = pool
        self._reused = False
        self._stream_ended = UNKNOWN
        reader = StreamReader if pool.streams else ReplyReader
        self._reader = reader(pool.most_bytes, pool.reply_heads, self._deliver, self.fail)
        # The event loop feeds the reader directly, which saves a call for each reply.
        self.data_received = self._reader.feed  # type: ignore[method-assign]

    def send(self, call: Call, reused: bool) -> None:
        self.call, call.connection = call, self
        self._reused, self._reader.expecting = reused, True
        if self._pool.streams:
            cast(StreamReader, self._reader).on_piece = call.on_piece
        if call.sent == UNKNOWN:
            call.sent = perf_counter_ns()
        if type(payload := call.payload) is bytes:
            self.transport.write(payload)
        else:
            self.transport.writelines(cast(list[bytes], payload))

    def fail(self, status: Status, message: str, *, stale: bool = False) -> None:
        call = self.call
        self.drop()
        if call:
            self._pool.on_failure(call, Fault(status, message), stale)

    def drop(self) -> None:
        if self.call:
            self.call.connection = None
        self.call, self._reader.expecting = None, False
        if self in self._pool.idle:
            self._pool.idle.remove(self)
        if self.opening:
            self.opening.cancel()
        if hasattr(self, "transport"):
            self.abort()

    def abort(self) -> None:
        # A close of our own says nothing about the server.
        self._stream_ended = UNKNOWN
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        just_streamed = self._stream_ended != UNKNOWN and perf_counter_ns() - self._stream_ended < _PROMPT_CLOSE
        if just_streamed and not self._reader.received:
            self._pool.stop_reusing()
        if self.call and self._reader.received:
            self._reader.feed_end(clean=error is None)
        else:
            self.fail(Status.CONNECTION, "the connection closed with no reply", stale=self._reused)

    def _deliver(self, status: int, headers: dict[bytes, bytes], body: bytes, keep_alive: bool) -> None:
        call, pool = self.call, self._pool
        assert call is not None
        call.connection = self.call = None
        if pool.streams:
            self._stream_ended, keep_alive = perf_counter_ns(), keep_alive and not pool.closes_after_streams
        pool.keeps_alive = keep_alive
        # A request refused early may be only half written.
        if keep_alive and not self.transport.get_write_buffer_size():
            pool.idle.append(self)
        else:
            self.abort()
        pool.on_reply(call, status, headers, body)
