"""Sends timed requests to one node over one HTTP/1.1 connection, and waits for each reply on the calling thread."""

import select
import socket
import ssl
from contextlib import suppress
from time import perf_counter_ns

from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.reply_reader import HeadCache, ReplyReader
from loadstone.dispatch.request_heads import RequestHeads
from loadstone.dispatch.transport import Call, OnFailure, OnReply
from loadstone.protocols.pieces import Outbound
from loadstone.sdk.units import rough_duration
from loadstone.trial.fault import UNKNOWN, Fault, Status

_READ_BYTES = 64 << 10
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class BlockingHttp:
    """Calls back before `send` returns."""

    def __init__(self, endpoint: Endpoint, on_reply: OnReply, on_failure: OnFailure, method: str) -> None:
        self._endpoint, self._on_reply, self._on_failure = endpoint, on_reply, on_failure
        self._payload = RequestHeads(endpoint, method).payload
        self._reply_heads = HeadCache()
        self._socket: socket.socket | None = None
        # How the exchange ended: the reply's status, headers and body and whether to keep the connection, or a fault.
        self._outcome: tuple[int, dict[bytes, bytes], bytes, bool] | Fault | None = None

    def send(self, call: Call, request: Outbound) -> None:
        call.payload = self._payload(request)
        # Whatever comes on an idle connection is its close, or a 408 before that.
        if self._socket is None or self._unasked.poll(0):
            self.send_on_new_connection(call)
        else:
            self._exchange(self._socket, call, reused=True)

    def send_on_new_connection(self, call: Call) -> None:
        try:
            connection = self.open(_seconds_left(call))
        except TimeoutError:
            self._on_failure(call, self._timed_out("connection" if call.sent == UNKNOWN else "reply"), False)
        except OSError as error:
            fault = Fault(Status.CONNECTION, f"cannot connect ({error.strerror or type(error).__name__})")
            self._on_failure(call, fault, False)
        else:
            self._exchange(connection, call, reused=False)

    def open(self, patience: float) -> socket.socket:
        self.close()
        endpoint = self._endpoint
        connection = socket.create_connection((endpoint.host, endpoint.port), patience)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if endpoint.tls:
            connection = endpoint.tls.wrap_socket(connection, server_hostname=endpoint.server_name)
        self.adopt(connection)
        return connection

    def adopt(self, connection: socket.socket) -> None:
        endpoint = self._endpoint
        self._socket, self._unasked = connection, select.poll()
        # TLS sends its session tickets unasked, so there only a close counts.
        self._unasked.register(connection, getattr(select, "POLLRDHUP", 0) if endpoint.tls else select.POLLIN)
        self._reader = ReplyReader(endpoint.options.max_message, self._reply_heads, self._take_reply, self._take_fault)

    def release(self) -> socket.socket | None:
        """Gives up the open connection, if there is one."""
        connection, self._socket = self._socket, None
        return connection

    def cancel(self, call: Call) -> None:
        """Does nothing, since no call outlasts `send`."""

    async def warm(self, count: int, patience: float) -> None:
        """Does nothing, since it has no event loop. `open` connects ahead."""

    def close(self) -> None:
        if connection := self.release():
            connection.close()

    def _exchange(self, connection: socket.socket, call: Call, *, reused: bool) -> None:
        reader = self._reader
        self._outcome, reader.expecting = None, True
        if call.sent == UNKNOWN:
            call.sent = perf_counter_ns()
        clean, wrote_all = True, False
        try:
            wrote_all = self._write(connection, call)
            while self._outcome is None and (data := _read(connection, call)):
                reader.feed(data)
        except TimeoutError:
            self._outcome = self._timed_out("reply")
        except OSError:
            clean = False
        if self._outcome is None and reader.received:
            reader.feed_end(clean=clean)
        self._report(call, reused=reused, wrote_all=wrote_all)

    def _write(self, connection: socket.socket, call: Call) -> bool:
        """Says whether all of the request went. A server may answer, and close, before it has read that."""
        try:
            if not isinstance(call.payload, bytes):
                return all(self._write_until_answered(connection, call, memoryview(part)) for part in call.payload)
            connection.settimeout(_seconds_left(call))
            connection.sendall(call.payload)
        except (ConnectionError, ssl.SSLError):
            return False
        return True

    def _write_until_answered(self, connection: socket.socket, call: Call, unsent: memoryview) -> bool:
        connection.setblocking(False)
        ready = select.poll()
        ready.register(connection, select.POLLIN | select.POLLOUT)
        while unsent:
            ready.poll(1000 * _seconds_left(call))
            with suppress(*_NOT_YET):
                if data := connection.recv(_READ_BYTES):
                    self._reader.feed(data)
                if self._outcome or not data:
                    return False
            with suppress(*_NOT_YET):
                unsent = unsent[connection.send(unsent) :]
        return True

    def _report(self, call: Call, *, reused: bool, wrote_all: bool) -> None:
        if isinstance(self._outcome, tuple):
            status, headers, body, keep_alive = self._outcome
            if not (keep_alive and wrote_all):
                self.close()
            self._on_reply(call, status, headers, body)
            return
        self.close()
        if self._outcome:
            self._on_failure(call, self._outcome, False)
        else:
            self._on_failure(call, Fault(Status.CONNECTION, "the connection closed with no reply"), reused)

    def _take_reply(self, status: int, headers: dict[bytes, bytes], body: bytes, keep_alive: bool) -> None:
        self._outcome = status, headers, body, keep_alive

    def _take_fault(self, status: Status, message: str) -> None:
        self._outcome = Fault(status, message)

    def _timed_out(self, awaited: str) -> Fault:
        return Fault(Status.TIMEOUT, f"no {awaited} within {rough_duration(self._endpoint.options.timeout)}")


def _read(connection: socket.socket, call: Call) -> bytes:
    connection.settimeout(_seconds_left(call))
    return connection.recv(_READ_BYTES)


def _seconds_left(call: Call) -> float:
    if (left := call.deadline - perf_counter_ns()) <= 0:
        raise TimeoutError
    return left / 1e9
