"""Serves a lone client on an instance's own thread, so that its requests pass between no threads.

The event loop goes on with every other connection, so a slow model holds up no health check. A request is only peeked
at until it is known to be a plain one. Any other is left in the socket for the event loop.
"""

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from loadstone.engine.engine import RunAlone
from loadstone.node.exchange import render_head
from loadstone.node.inference import Decoded, Encode, encoding_fault
from loadstone.node.intake import Route
from loadstone.node.metrics import Metrics
from loadstone.node.request_parser import CheckHead, RefusedError, RequestHeaders, RequestParser
from loadstone.protocols.server_timing import server_timing
from loadstone.trial.fault import UNKNOWN, Fault
from loadstone.trial.target import Answers

MOST_REQUEST_BYTES = 64 << 10
_IDLE_MILLISECONDS = 100
_NOT_PLAIN = (b"content-encoding", b"transfer-encoding", b"expect")

# What is left for the event loop to answer: a fault, or the rest of a reply.
Unanswered: TypeAlias = Fault | bytes | None


class Lease:
    def __init__(
        self,
        client: socket.socket,
        route_of: Callable[[bytes], Route[Decoded] | None],
        max_body: int,
        check_head: CheckHead | None,
        metrics: Metrics,
    ) -> None:
        self.served = 0
        # Whether the model is running a request.
        self.busy = False
        self.unanswered: Unanswered = None
        self._client, self._route_of, self._max_body, self._check_head = client, route_of, max_body, check_head
        self._metrics = metrics
        self._recalled = False
        self._bell, self._button = socket.socketpair()
        # The last request's head, the size of all of it, its headers and its route.
        self._last: tuple[bytes, int, RequestHeaders, Route[Decoded]] | None = None
        self._encode: Encode

    def recall(self) -> None:
        if not self._recalled:
            self._recalled = True
            self._button.send(b"!")

    def close(self) -> None:
        for each in (self._client, self._bell, self._button):
            each.close()

    def serve(self, run_alone: RunAlone) -> None:
        """Answer requests until one is not plain, none comes for a while, or the lease is recalled."""
        arrivals = select.poll()
        arrivals.register(self._client, select.POLLIN)
        arrivals.register(self._bell, select.POLLIN)
        # The event loop will find the same fault in the socket.
        with suppress(OSError):
            while self.unanswered is None and arrivals.poll(_IDLE_MILLISECONDS) and not self._recalled:
                data = self._client.recv(MOST_REQUEST_BYTES, socket.MSG_PEEK)
                if (decoded := self._decode(data)) is None:
                    return
                sample, self._encode, _ = decoded
                self.busy = True
                ran = run_alone(0, sample, self)
                self.busy = False
                if not ran:
                    return
                self._client.recv(len(data))
                self.served += 1

    def answered(self, answers: Answers) -> None:
        ((_, outputs, _, _, queue, feed, compute, batch),) = answers
        try:
            headers, body = self._encode(outputs)
        except Exception as error:
            self.unanswered = encoding_fault(error)
            return
        head = render_head(200, headers, len(body), True)
        reply = b"".join((head, server_timing(queue + feed, compute, batch), b"\r\n", body))
        self._metrics.observe(queue + feed, compute, batch)
        try:
            sent = self._client.send(reply)
        except OSError:
            sent = 0
        self.unanswered = reply[sent:] or None

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None:
        self.unanswered = fault

    def retried(self, ticket: int) -> None:
        """Do nothing, since the engine never retries."""

    def _decode(self, data: bytes) -> Decoded | None:
        if not (self._last and len(data) == self._last[1] and data.startswith(self._last[0])):
            self._last = self._parse(data)
        if self._last is None:
            return None
        head, _, headers, route = self._last
        # The event loop will meet the same error, and say what it is.
        with suppress(Exception):
            return route(headers, data[len(head) :], False)
        return None

    def _parse(self, data: bytes) -> tuple[bytes, int, RequestHeaders, Route[Decoded]] | None:
        """Give None unless the bytes are exactly one whole, plain request for inference."""
        requests: list[tuple[bytes, bytes, RequestHeaders, bytes | memoryview, bool]] = []
        parser = RequestParser(
            self._max_body,
            on_request=lambda *request: requests.append(request),
            on_expect_continue=lambda: None,
            on_large_body=lambda size, declared: None,
            check_head=self._check_head,
        )
        try:
            parser.feed(data)
        except RefusedError:
            return None
        if len(requests) != 1 or parser.arriving:
            return None
        method, url, headers, body, keep_alive = requests[0]
        head = data[: data.find(b"\r\n\r\n") + 4]
        plain = method == b"POST" and keep_alive and len(head) + len(body) == len(data)
        if plain and headers.keys().isdisjoint(_NOT_PLAIN) and (route := self._route_of(url)):
            return head, len(data), headers, route
        return None
