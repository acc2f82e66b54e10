"""The timed HTTP/1.1 transport: keep-alive connections to one node, each with one request at a time."""

import asyncio
import socket
from functools import lru_cache
from time import perf_counter_ns
from typing import Any

import httptools

from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.transport import Call, OnFailure, OnReply
from loadstone.sdk.protocol import Request
from loadstone.trial.fault import UNKNOWN, Fault, Status

_EVENT_STREAM = b"text/event-stream"


class HttpTransport:
    """Use it only on its event loop. Each `send` leads to one callback, unless it is cancelled."""

    def __init__(self, endpoint: Endpoint, on_reply: OnReply, on_failure: OnFailure) -> None:
        self.on_reply = on_reply
        self.on_failure = on_failure
        # Used newest first, so that a light load stays on warm connections.
        self.idle: list[_Connection] = []
        self.keeps_alive = False
        self._endpoint = endpoint
        self._address: tuple[str, int] | None = None
        self._opening: set[asyncio.Task[None]] = set()
        self._head = lru_cache(1024)(self._render_head)
        self._headers = endpoint.headers
        self.most_bytes = endpoint.nodes.max_message
        # The last reply's head and whole size, and how that head parsed. Most servers repeat it for a second.
        self.last_reply: tuple[bytes, int, int, dict[bytes, bytes]] = b"", -1, 0, {}

    def send(self, call: Call, request: Request) -> None:
        path, headers, body = request
        if self._headers is not self._endpoint.headers:
            self._headers = self._endpoint.headers
            self._head.cache_clear()
        call.payload = self._head(path, headers, len(body)) + body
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
        """Open connections ahead of need. One that fails here will fail a request later, and be reported then."""

        async def open_idle() -> None:
            await asyncio.wait_for(self._open(connection := _Connection(self)), patience)
            self.idle.append(connection)

        # A few at a time, to stay within a small listen backlog.
        for _ in range(count):
            missing = min(4, count - len(self.idle)) if self.keeps_alive else 0
            if missing <= 0 or any(
                await asyncio.gather(*[open_idle() for _ in range(missing)], return_exceptions=True)
            ):
                return

    def close(self) -> None:
        while self.idle:
            self.idle.pop().transport.abort()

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

    def _render_head(self, path: str, headers: tuple[tuple[str, str], ...], length: int) -> bytes:
        fields = {name.title(): value for name, value in headers} | self._endpoint.headers
        lines = [f"{name}: {value}\r\n" for name, value in fields.items()]
        return (
            f"POST {self._endpoint.prefix}{path} HTTP/1.1\r\n{''.join(lines)}Content-Length: {length}\r\n\r\n".encode()
        )


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, pool: HttpTransport) -> None:
        self.call: Call | None = None
        self.opening: asyncio.Task[None] | None = None
        self._pool = pool
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)
        self._received = 0
        self._reused = False
        self._complete = False
        self._keep_alive = False

    def send(self, call: Call, reused: bool) -> None:
        self.call, call.connection = call, self
        self._reused, self._received = reused, 0
        if call.sent == UNKNOWN:
            call.sent = perf_counter_ns()
        self.transport.write(call.payload)

    def fail(self, status: Status, message: str, *, stale: bool = False) -> None:
        call = self.call
        self.drop()
        if call:
            self._pool.on_failure(call, Fault(status, message), stale)

    def drop(self) -> None:
        if self.call:
            self.call.connection = None
        self.call = None
        if self in self._pool.idle:
            self._pool.idle.remove(self)
        if self.opening:
            self.opening.cancel()
        if hasattr(self, "transport"):
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if self.call is None or self.opening:
            # Such as the 408 with which some servers close an idle connection.
            self.fail(Status.CONNECTION, f"it sent {data[:40]!r} before being asked")
            return
        head, size, status, headers = self._pool.last_reply
        if len(data) == size and not self._received and data.startswith(head):
            self._deliver(status, headers, data[len(head) :], True)
            return
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.fail(Status.BAD_REPLY, f"the reply is not one HTTP response ({error}); it holds {data[:40]!r}")
            return
        if self._received > self._pool.most_bytes:
            self.fail(Status.BAD_REPLY, f"the reply is over the {self._pool.most_bytes:,} bytes of nodes.max_message")
        elif self._headers.get(b"content-type", b"")[:17] == _EVENT_STREAM:
            self.fail(Status.BAD_REPLY, "the reply is an event stream, and token streaming is not supported")
        elif self._complete:
            status, headers, body = self._parsed()
            start = data.find(b"\r\n\r\n") + 4
            whole = start + len(body) == len(data) == self._received
            if whole and self._keep_alive and b"content-length" in headers:
                self._pool.last_reply = data[:start], len(data), status, headers
            self._deliver(status, headers, body, self._keep_alive)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        # A repeated header means the same as one with its values joined.
        self._headers[name] = self._headers[name] + b", " + value if name in self._headers else value

    def on_message_complete(self) -> None:
        if self._complete:
            raise ValueError("two replies to one request")
        if self._parser.get_status_code() < 200:
            self._headers = {}
        else:
            self._complete, self._keep_alive = True, self._parser.should_keep_alive()

    def connection_lost(self, error: Exception | None) -> None:
        if self.call is None or not self._received:
            self.fail(Status.CONNECTION, "the connection closed with no reply", stale=self._reused)
        elif self._chunks and not error and not self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            # With no stated length, the close is what ends the reply.
            self._deliver(*self._parsed(), False)
        else:
            self.fail(Status.BAD_REPLY, f"the reply was cut short after {self._received:,} bytes")

    def _parsed(self) -> tuple[int, dict[bytes, bytes], bytes]:
        headers, body = self._headers, b"".join(self._chunks)
        self._chunks.clear()
        self._headers, self._complete = {}, False
        return self._parser.get_status_code(), headers, body

    def _deliver(self, status: int, headers: dict[bytes, bytes], body: bytes, keep_alive: bool) -> None:
        call, pool = self.call, self._pool
        assert call is not None
        call.connection = self.call = None
        pool.keeps_alive = keep_alive
        # A request refused early may be only half written.
        if keep_alive and not self.transport.get_write_buffer_size():
            pool.idle.append(self)
        else:
            self.transport.abort()
        pool.on_reply(call, status, headers, body)
