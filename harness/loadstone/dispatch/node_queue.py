"""Tracks the requests to one node: their limit, their timeouts, their one retry, and the checking of their replies."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from time import perf_counter_ns
from typing import Protocol, TypeAlias

from loadstone.dispatch.blocking_http import BlockingHttp
from loadstone.dispatch.encoder import Encoded
from loadstone.dispatch.http import HttpTransport
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.dispatch.transport import Call, OnFailure, OnReply, Transport
from loadstone.dispatch.windows import TimeoutGuard
from loadstone.protocols.http_fields import decompress
from loadstone.protocols.server_timing import parse_server_timing
from loadstone.sdk.errors import explain
from loadstone.sdk.signature import Arrays
from loadstone.sdk.units import rough_duration
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import Answer, Sink

# Iterators of tickets and samples, so that a huge query waits without an object for each sample.
Backlog: TypeAlias = deque[Iterator[tuple[int, Arrays]]]

_NO_TIMING = (UNKNOWN, UNKNOWN, UNKNOWN)
_BUSY = (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS)


class Collector(Protocol):
    """Takes what a queue's requests end in. The dispatcher is one."""

    sink: Sink

    def collect(self, answer: Answer, alone: bool) -> None:
        """Takes a reply, and sees that `fill` is called. `alone` says that nothing else is in flight to its node."""


class NodeQueue:
    def __init__(
        self,
        number: int,
        node: RemoteNode,
        check: Callable[[Arrays, Arrays], None],
        timeout: float,
        collector: Collector,
        *,
        streams: bool = False,
        blocking: bool = False,
    ) -> None:
        # The most requests in flight, and the connections to open before timing.
        self.limit = self.connections = 1
        self.guard: TimeoutGuard | None = None
        self._answered = 0
        self.backlog: Backlog = deque()
        # In the order of sending, and so of deadlines.
        self.in_flight: dict[Call, None] = {}
        self.transport: Transport
        if blocking:
            self.transport = BlockingHttp(node.endpoint, self._on_reply, self._on_failure, node.protocol.http_method)
        else:
            self.transport = _transport(node, self._on_reply, self._on_failure, streams)
        self._number = number
        self._node = node
        self._encode, self._decode = node.encode.for_sending, node.protocol.decode
        self._statuses = node.protocol.statuses
        self._batched = node.signature.batched or node.info is not None
        self._check = check
        self._timeout = round(timeout * 1e9)
        self._collector = collector

    def fill(self, most: int = sys.maxsize) -> None:
        """Sends from the backlog, up to the limit."""
        in_flight, backlog = self.in_flight, self.backlog
        while backlog and (room := min(most, self.limit - len(in_flight))) > 0:
            for ticket, sample in backlog[0]:
                if self.send(ticket, sample):
                    most -= 1
                    room -= 1
                    if not room:
                        break
            else:
                backlog.popleft()

    def send(self, ticket: int, sample: Arrays) -> bool:
        """Sends one sample, whatever the limit. Says False if it failed before it could be sent."""
        try:
            request = sample.request if type(sample) is Encoded else self._encode(sample)
        except Exception as error:
            self._collector.sink.failed(ticket, Fault(Status.BAD_REQUEST, explain(error), self._number))
            return False
        call = Call(ticket, sample, perf_counter_ns() + self._timeout)
        self.in_flight[call] = None
        self.transport.send(call, request)
        return True

    def expire(self, now: int) -> None:
        """Fails the requests that are past their deadline, and keeps later ones from meeting theirs."""
        if self.guard:
            oldest_start = next(iter(self.in_flight)).deadline - self._timeout if self.in_flight else now
            self.limit = self.guard.size(now / 1e9, self._answered, (now - oldest_start) / 1e9)
            self.fill()
        while self.in_flight and (call := next(iter(self.in_flight))).deadline <= now:
            self.transport.cancel(call)
            awaited = "connection" if call.sent == UNKNOWN else "reply"
            self._fail(call, Fault(Status.TIMEOUT, f"no {awaited} within {rough_duration(self._timeout / 1e9)}"))

    def _on_reply(self, call: Call, status: int, headers: Mapping[bytes, bytes], body: bytes) -> None:
        try:
            if encoding := headers.get(b"content-encoding"):
                body = decompress(encoding, body, self._node.endpoint.options.max_message)
            if succeeded := status in self._statuses:
                outputs = self._decode(headers, body)
                if not self._batched:
                    outputs = _with_batch_axis(outputs)
                self._check(call.sample, outputs)
        except Exception as error:
            self._fail(call, Fault(Status.BAD_REPLY, explain(error)))
            return
        if not succeeded:
            text = " ".join(body[:1000].decode(errors="replace").split()) or "no body"
            cause = Status.OVERLOADED if status in _BUSY else Status.HTTP_ERROR
            self._fail(call, Fault(cause, f"HTTP {status}: {text}", code=str(status)))
        elif perf_counter_ns() > call.deadline:
            self._fail(call, Fault(Status.TIMEOUT, f"no reply within {rough_duration(self._timeout / 1e9)}"))
        else:
            self._answer(call, outputs, headers)

    def _answer(self, call: Call, outputs: Arrays, headers: Mapping[bytes, bytes]) -> None:
        timing = headers.get(b"server-timing")
        queue, compute, batch = parse_server_timing(timing) if timing else _NO_TIMING
        del self.in_flight[call]
        self._answered += 1
        self._collector.collect(
            (call.ticket, outputs, self._number, call.sent, queue, UNKNOWN, compute, batch), not self.in_flight
        )

    def _on_failure(self, call: Call, fault: Fault, stale: bool) -> None:
        # The retry's connection is new, so it cannot be stale in its turn.
        if stale:
            self._collector.sink.retried(call.ticket)
            self.transport.send_on_new_connection(call)
        else:
            self._fail(call, fault)

    def _fail(self, call: Call, fault: Fault) -> None:
        del self.in_flight[call]
        placed = replace(fault, message=self._node.endpoint.redact(fault.message), node=self._number)
        self._collector.sink.failed(call.ticket, placed, call.sent)
        self.fill()


def _with_batch_axis(outputs: Arrays) -> Arrays:
    # A comprehension costs twice as much on Python 3.11.
    batched = {}
    for name in outputs:
        batched[name] = outputs[name][None]
    return batched


def _transport(node: RemoteNode, on_reply: OnReply, on_failure: OnFailure, streams: bool) -> Transport:
    if node.protocol.transport == "http":
        return HttpTransport(node.endpoint, on_reply, on_failure, node.protocol.http_method, streams=streams)
    from loadstone.dispatch.grpc_transport import GrpcTransport

    return GrpcTransport(node.endpoint, on_reply, on_failure)
