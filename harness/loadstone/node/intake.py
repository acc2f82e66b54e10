"""Turns whole requests into samples for the engine, as fast as there is room for them."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus

from loadstone.node.buffers import Share
from loadstone.node.connection import Exchange
from loadstone.node.inference import Decoded, Route
from loadstone.node.large_json import SLICE_BYTES
from loadstone.protocols.http_fields import TooLargeError, decompress
from loadstone.sdk.errors import explain


class Intake:
    """Cheap requests are decoded at once. Costly ones take turns on one thread, so only one is ever being inflated."""

    def __init__(self, queued: Share, max_body: int, accept: Callable[[Exchange, Decoded], None]) -> None:
        # The requests not yet decoded. The first stays here while the thread has it.
        self.line: deque[tuple[Exchange, Route]] = deque()
        self._queued = queued
        self._max_body = max_body
        self._accept = accept
        self._thread = ThreadPoolExecutor(1, "decoding")
        self._busy = False

    def take(self, exchange: Exchange, route: Route) -> None:
        if self._queued.used >= self._queued.size:
            self._queued.count_wait()
        elif self._decode_here(exchange, route):
            return
        self.line.append((exchange, route))
        self.advance()

    def advance(self) -> None:
        """Go on with the line, if the queue has room."""
        while self.line and not self._busy and self._queued.used < self._queued.size:
            exchange, route = self.line[0]
            # Set before any reply is written, because writing may lead back here.
            self._busy = True
            if exchange.connection.lost:
                exchange.drop_body()
            elif not self._decode_here(exchange, route):
                decoding = asyncio.get_running_loop().run_in_executor(self._thread, self._decode, exchange, route)
                decoding.add_done_callback(partial(self._decoded, exchange))
                return
            self.line.popleft()
            self._busy = False

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _decode_here(self, exchange: Exchange, route: Route) -> bool:
        """Accept or refuse the request, unless it is too costly for the event loop."""
        body = exchange.body
        try:
            if encoding := exchange.headers.get(b"content-encoding"):
                if len(body) > SLICE_BYTES:
                    return False
                # The loop's work stays in proportion to the bytes that a client has sent.
                body = decompress(encoding, body, min(SLICE_BYTES, 16 * len(body), self._max_body))
            decoded = route(exchange.headers, body, False)
        except TooLargeError:
            return False
        except Exception as error:
            exchange.refuse(HTTPStatus.BAD_REQUEST, explain(error))
            return True
        if decoded is None:
            return False
        self._accept(exchange, decoded)
        return True

    def _decode(self, exchange: Exchange, route: Route) -> Decoded | str | TooLargeError:
        # No exception leaves here, since its traceback would keep the inflated body alive.
        body = exchange.body
        try:
            if encoding := exchange.headers.get(b"content-encoding"):
                body = decompress(encoding, body, self._max_body)
            decoded = route(exchange.headers, body, True)
        except TooLargeError as error:
            return TooLargeError(str(error))
        except Exception as error:
            return explain(error)
        assert decoded is not None
        return decoded

    def _decoded(self, exchange: Exchange, decoding: asyncio.Future[Decoded | str | TooLargeError]) -> None:
        if decoding.cancelled():
            return
        outcome = decoding.result()
        if exchange.connection.lost:
            exchange.drop_body()
        elif isinstance(outcome, tuple):
            self._accept(exchange, outcome)
        else:
            exchange.refuse(413 if isinstance(outcome, TooLargeError) else 400, str(outcome))
        self.line.popleft()
        self._busy = False
        self.advance()
