"""Turns whole requests into work for the model, as fast as there is room for them."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Generic, TypeAlias, TypeVar

from loadstone.node.buffers import Share
from loadstone.node.exchange import Exchange
from loadstone.node.large_json import SLICE_BYTES
from loadstone.node.request_parser import RefusedError
from loadstone.protocols.http_fields import TooLargeError, decompress
from loadstone.sdk.errors import explain

Decoded = TypeVar("Decoded")
# Takes the headers, the inflated body and whether it may take long. If it may not and would, it returns None.
Route: TypeAlias = Callable[[Mapping[bytes, bytes], bytes | memoryview, bool], Decoded | None]


class Intake(Generic[Decoded]):
    """Decodes cheap requests at once. Costly ones take turns on one thread, so only one is ever being inflated."""

    def __init__(self, queued: Share, max_body: int, accept: Callable[[Exchange, Decoded], None]) -> None:
        # The requests not yet decoded. The first stays here while the thread has it.
        self.waiting: deque[tuple[Exchange, Route[Decoded]]] = deque()
        self._queued = queued
        self._max_body = max_body
        self._accept = accept
        self._thread = ThreadPoolExecutor(1, "decoding")
        self._busy = False

    def take(self, exchange: Exchange, route: Route[Decoded]) -> None:
        if self._queued.used >= self._queued.size:
            self._queued.count_wait()
        elif self._decode_here(exchange, route):
            return
        self.waiting.append((exchange, route))
        self.advance()

    def advance(self) -> None:
        """Decode the waiting requests, while the queue has room."""
        while self.waiting and not self._busy and self._queued.used < self._queued.size:
            exchange, route = self.waiting[0]
            # Set before any reply is written, because writing may lead back here.
            self._busy = True
            if exchange.connection.lost:
                exchange.drop_body()
            elif not self._decode_here(exchange, route):
                decoding = asyncio.get_running_loop().run_in_executor(
                    self._thread, self._decode_on_thread, exchange, route
                )
                decoding.add_done_callback(partial(self._finish_decoding, exchange))
                return
            self.waiting.popleft()
            self._busy = False

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _decode_here(self, exchange: Exchange, route: Route[Decoded]) -> bool:
        """Accept or refuse the request, or return False if it is too costly for the event loop."""
        body = exchange.body
        try:
            if encoding := exchange.headers.get(b"content-encoding"):
                if len(body) > SLICE_BYTES:
                    return False
                # The loop's work stays in proportion to the bytes that a client has sent.
                body = decompress(encoding, bytes(body), min(SLICE_BYTES, 16 * len(body), self._max_body))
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

    def _decode_on_thread(self, exchange: Exchange, route: Route[Decoded]) -> Decoded | RefusedError:
        # Nothing is raised from here, since a traceback would keep the inflated body alive.
        body = exchange.body
        try:
            if encoding := exchange.headers.get(b"content-encoding"):
                body = decompress(encoding, bytes(body), self._max_body)
            decoded = route(exchange.headers, body, True)
        except TooLargeError as error:
            return RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error))
        except Exception as error:
            return RefusedError(HTTPStatus.BAD_REQUEST, explain(error))
        assert decoded is not None
        return decoded

    def _finish_decoding(self, exchange: Exchange, decoding: asyncio.Future[Decoded | RefusedError]) -> None:
        if decoding.cancelled():
            return
        outcome = decoding.result()
        if exchange.connection.lost:
            exchange.drop_body()
        elif isinstance(outcome, RefusedError):
            exchange.refuse(outcome.status, outcome.message)
        else:
            self._accept(exchange, outcome)
        self.waiting.popleft()
        self._busy = False
        self.advance()
