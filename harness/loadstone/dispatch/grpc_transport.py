"""Sends timed gRPC calls to one node, as streams of one HTTP/2 connection.

grpcio spends several times as much CPU on a call, which would be measured as the server's.
"""

import asyncio
import math
import zlib
from collections import deque
from contextlib import suppress
from functools import lru_cache
from time import perf_counter_ns
from typing import cast
from urllib.parse import unquote

from loadstone.dispatch.encoder import FASTEST_LEVEL, WINDOW_BITS
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.grpc import GrpcEndpoint
from loadstone.dispatch.http2 import CANCEL, REFUSED_STREAM, Http2Client, Http2Error, Stream, header_block
from loadstone.dispatch.transport import Call, OnFailure, OnReply
from loadstone.protocols.http_fields import decompress
from loadstone.protocols.pieces import Outbound
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import rough_duration
from loadstone.trial.fault import UNKNOWN, Fault, Status

# In the order of their numbers.
_CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS"),
    *("PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED"),
    *("INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"),
)
_BY_NUMBER = {b"%d" % number: code for number, code in enumerate(_CODES)}
# What gRPC takes a proxy's own answer for.
_BY_HTTP_STATUS = {
    **{b"400": "INTERNAL", b"401": "UNAUTHENTICATED", b"403": "PERMISSION_DENIED", b"404": "UNIMPLEMENTED"},
    **dict.fromkeys((b"429", b"502", b"503", b"504"), "UNAVAILABLE"),
}
# A message comes after a flag for compression and its length.
_PREFIX_BYTES = 5
_NO_HEADERS: dict[bytes, bytes] = {}


class GrpcTransport:
    """Use it only on its event loop."""

    def __init__(self, endpoint: Endpoint, on_reply: OnReply, on_failure: OnFailure) -> None:
        self.endpoint = cast(GrpcEndpoint, endpoint)
        self._on_reply, self._on_failure = on_reply, on_failure
        self._headers = endpoint.headers
        self._block = lru_cache(1024)(self._render_headers)
        self._connection: _Connection | None = None
        # The calls that have no stream yet, and those that are on their second.
        self._waiting: deque[Call] = deque()
        self._sent_again: set[Call] = set()
        if endpoint.tls:
            endpoint.tls.set_alpn_protocols(["h2"])

    def send(self, call: Call, request: Outbound) -> None:
        path, metadata, body = request
        assert isinstance(body, bytes)
        if self._headers is not self.endpoint.headers:
            self._headers = self.endpoint.headers
            self._block.cache_clear()
        if compression := self.endpoint.options.compression:
            body = zlib.compress(body, FASTEST_LEVEL, WINDOW_BITS[compression])
        call.payload = [self._block(path, metadata), b"%c%b%b" % (bool(compression), len(body).to_bytes(4), body)]
        self._waiting.append(call)
        self.advance()

    def send_on_new_connection(self, call: Call) -> None:
        self._sent_again.add(call)
        self._waiting.append(call)
        self.advance()

    def cancel(self, call: Call) -> None:
        self._sent_again.discard(call)
        if call.connection:
            connection, stream = call.connection
            connection.client.cancel(stream)
            self.advance()
        else:
            self._waiting.remove(call)

    async def warm(self, count: int, patience: float) -> None:
        # If it fails here, it will fail a request later, and be reported then.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._current().settled.wait(), patience)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.abort()

    def advance(self) -> None:
        """Gives a stream to each waiting call that there is room for."""
        while self._waiting and (connection := self._current()).has_room():
            call = self._waiting.popleft()
            if call.sent == UNKNOWN:
                call.sent = perf_counter_ns()
            call.connection = connection, connection.client.request(call, *cast(list[bytes], call.payload))

    def lost(self, connection: "_Connection", calls: list[Call], fault: Fault) -> None:
        if connection is self._connection:
            self._connection = None
            if not connection.was_open:
                calls, self._waiting = [*calls, *self._waiting], deque()
        for call in calls:
            self._fail(call, fault)
        self.advance()

    def ended(self, stream: Stream) -> None:
        call: Call = stream.owner
        call.connection = None
        if stream.reset is None and stream.headers and stream.headers.get(b"grpc-status") == b"0":
            try:
                message = self._message(stream)
            except InputError as error:
                self._fail(call, Fault(Status.BAD_REPLY, str(error)))
            else:
                self._sent_again.discard(call)
                self._on_reply(call, 200, _NO_HEADERS, message)
        elif perf_counter_ns() >= call.deadline:
            self._fail(call, Fault(Status.TIMEOUT, f"no reply within {rough_duration(self.endpoint.options.timeout)}"))
        else:
            code, details = self._status(stream)
            fault = Fault(_cause(code, details), f"gRPC {code}: {details}", code=code)
            # A server that retires a connection turns away what it has not begun, which is no failure.
            retired = self._connection is None or self._connection.is_retired()
            self._fail(call, fault, stale=stream.reset == REFUSED_STREAM and retired and call not in self._sent_again)

    def _fail(self, call: Call, fault: Fault, *, stale: bool = False) -> None:
        self._sent_again.discard(call)
        call.connection = None
        self._on_failure(call, fault, stale)

    def _current(self) -> "_Connection":
        if self._connection is None or self._connection.is_retired():
            self._connection = _Connection(self)
        return self._connection

    def _message(self, stream: Stream) -> bytes:
        body = b"".join(stream.chunks)
        if len(body) != _PREFIX_BYTES + int.from_bytes(body[1:_PREFIX_BYTES]):
            raise InputError(f"the reply is not one gRPC message; it has {len(body):,} bytes")
        if not body[0]:
            return body[_PREFIX_BYTES:]
        encoding = (stream.headers or {}).get(b"grpc-encoding", b"none")
        return decompress(encoding, body[_PREFIX_BYTES:], self.endpoint.options.max_message)

    def _status(self, stream: Stream) -> tuple[str, str]:
        headers, most = stream.headers or {}, self.endpoint.options.max_message
        if stream.received > most + _PREFIX_BYTES:
            return "RESOURCE_EXHAUSTED", f"the reply is larger than max, the {most:,} bytes of nodes.max_message"
        if stream.reset is not None:
            code = {REFUSED_STREAM: "UNAVAILABLE", CANCEL: "CANCELLED"}.get(stream.reset, "INTERNAL")
            return code, f"the server reset the stream, with HTTP/2's error {stream.reset}"
        if (number := headers.get(b"grpc-status")) is not None:
            return _BY_NUMBER.get(number, "UNKNOWN"), unquote(headers.get(b"grpc-message", b""))
        status = headers.get(b":status", b"none")
        return _BY_HTTP_STATUS.get(status, "UNKNOWN"), f"no gRPC status, and the HTTP status {status.decode('latin-1')}"

    def _render_headers(self, path: str, metadata: tuple[tuple[str, str], ...]) -> bytes:
        endpoint, options = self.endpoint, self.endpoint.options
        names_host = "host" in map(str.lower, options.headers)
        headers = {
            ":method": "POST",
            ":scheme": "https" if endpoint.tls else "http",
            ":path": path,
            ":authority": endpoint.headers["Host"]
            if names_host
            else options.tls.server_name or endpoint.headers["Host"],
            "content-type": "application/grpc",
            "te": "trailers",
            "user-agent": endpoint.headers["User-Agent"],
            # With the deadline, a server can stop work that nobody waits for any more. It may have eight digits.
            "grpc-timeout": f"{min(10**8 - 1, math.ceil(1000 * options.timeout))}m",
            "grpc-accept-encoding": "identity,deflate,gzip",
        }
        if options.compression:
            headers["grpc-encoding"] = options.compression
        given = [(name.lower(), value) for name, value in (*endpoint.metadata(), *metadata)]
        return header_block([*headers.items(), *given])


class _Connection(asyncio.Protocol):
    def __init__(self, pool: GrpcTransport) -> None:
        # It is set once the connection takes calls, or has failed.
        self.settled = asyncio.Event()
        self.was_open = False
        self._pool = pool
        self._transport: asyncio.Transport | None = None
        self._fault = Fault(Status.CONNECTION, "gRPC UNAVAILABLE: the connection closed", code="UNAVAILABLE")
        self._opening = asyncio.ensure_future(self._open())

    def has_room(self) -> bool:
        return self._transport is not None and self.client.has_room

    def is_retired(self) -> bool:
        return (
            self._transport is not None and self.was_open and (self.client.going_away or self._transport.is_closing())
        )

    def abort(self) -> None:
        self._opening.cancel()
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        most_bytes = self._pool.endpoint.options.max_message + _PREFIX_BYTES
        self.client = Http2Client(self._write, self._pool.ended, most_bytes)

    def data_received(self, data: bytes) -> None:
        try:
            self.client.feed(data)
        except Http2Error as error:
            self._fault = Fault(Status.BAD_REPLY, str(error))
            self.abort()
            return
        if self.client.open and not self.was_open:
            self.was_open = True
            self.settled.set()
        if self.client.going_away and not self.client.streams:
            self.abort()
        self._pool.advance()

    def connection_lost(self, error: Exception | None) -> None:
        calls = [stream.owner for stream in self.client.streams.values()]
        self.client.streams.clear()
        self.client.open = False
        self.settled.set()
        self._pool.lost(self, calls, self._fault)

    def _write(self, data: bytes | memoryview) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def _open(self) -> None:
        endpoint = self._pool.endpoint
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: self, endpoint.host, endpoint.port, ssl=endpoint.tls, server_hostname=endpoint.server_name
            )
        except OSError as error:
            self.settled.set()
            message = f"gRPC UNAVAILABLE: failed to connect ({error.strerror or type(error).__name__})"
            self._pool.lost(self, [], Fault(Status.CONNECTION, message, code="UNAVAILABLE"))


def _cause(code: str, details: str) -> Status:
    if code == "UNAVAILABLE":
        return Status.OVERLOADED
    if code == "RESOURCE_EXHAUSTED":
        return Status.BAD_REQUEST if "larger than max" in details.lower() else Status.OVERLOADED
    return Status.TIMEOUT if code == "DEADLINE_EXCEEDED" else Status.HTTP_ERROR
