"""Routes a node's requests: inference to the engine, on the event loop, and all else to Flask, off it."""

import asyncio
import hmac
import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from http import HTTPStatus
from time import monotonic
from urllib.parse import unquote

from loadstone.config.serve import Serve
from loadstone.node.buffers import Buffers
from loadstone.node.connection import Connection, Exchange, RefusedError
from loadstone.node.inference import Decoded, Encode, Inference, Route
from loadstone.node.intake import Intake
from loadstone.node.metrics import Metrics
from loadstone.node.pages import OPEN_PATHS, Page, Pages
from loadstone.protocols.server_timing import server_timing
from loadstone.sdk.errors import InputError, explain
from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import Answer, Target

_log = logging.getLogger("loadstone")

_MOST_WAITING_PAGES = 256
_MOST_LOGGED_FAULTS = 20
_RETRY_SOON = (("Retry-After", "1"),)
_SCHEME_AND_HOST = re.compile(rb"(?i)^https?://[^/]*")


class Front:
    def __init__(self, settings: Serve, token: str | None, model_name: str, pages: Pages, metrics: Metrics) -> None:
        self.settings = settings
        self.connections: set[Connection] = set()
        self.buffers = Buffers(settings.max_buffered)
        self._queued = self.buffers.queued
        self._intake = Intake(self._queued, settings.max_body, self._accept)
        # The instances ask the loop for room after encoding this many bytes, and not for each reply.
        self._encoded_between_checks = min(4 << 20, self.buffers.replies.size // 8)
        self._encoded = 0
        self._token = token.encode() if token else None
        self._pages = pages
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._page_threads = ThreadPoolExecutor(2, "pages")
        self._waiting_pages = 0
        base = f"/v2/models/{model_name}"
        timed = {f"{base}/infer": "kserve", f"{base}/versions/1/infer": "kserve", "/predict": "mlperf"}
        self._timed = timed | {f"{path}/": route for path, route in timed.items()}
        self._routes: dict[str, Route] = {}
        self._tickets = 0
        self._accepted: dict[int, tuple[Exchange, Encode, int]] = {}
        self._abandoned: set[int] = set()
        self._unsubmitted: list[Arrays] = []
        self._outbox: deque[Callable[[], object]] = deque()
        self._outbox_scheduled = False
        self._faults: set[str] = set()
        metrics.in_flight = lambda: len(self._accepted) + len(self._intake.line)
        metrics.shares = self.buffers.shares

    def open(self, engine: Target, abandoned: set[int], inference: Inference) -> None:
        """Start taking inference requests."""
        self._engine, self._abandoned = engine, abandoned
        engine.start(self)
        self._routes = {"kserve": inference.kserve, "mlperf": inference.mlperf}

    def close(self) -> None:
        self._page_threads.shutdown(wait=False, cancel_futures=True)
        self._intake.close()

    def check_clocks(self) -> None:
        now = monotonic()
        for connection in list(self.connections):
            connection.check_clock(now)
        self.buffers.small_uploads.advance()
        self.buffers.large_uploads.advance()

    def admit(self, exchange: Exchange) -> None:
        if self._token is None:
            return
        scheme, _, given = exchange.headers.get(b"authorization", b"").partition(b" ")
        known = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token)
        if not known and not (exchange.method in (b"GET", b"HEAD") and _path(exchange.url) in OPEN_PATHS):
            challenge = (("WWW-Authenticate", "Bearer"),)
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "this node needs `Authorization: Bearer TOKEN`.", challenge)

    def handle(self, exchange: Exchange) -> None:
        timed = self._timed.get(_path(exchange.url))
        if timed is None:
            self._serve_page(exchange)
        elif exchange.method != b"POST":
            exchange.refuse(HTTPStatus.METHOD_NOT_ALLOWED, "inference takes a POST.", (("Allow", "POST"),))
        elif not self._routes:
            exchange.refuse(HTTPStatus.SERVICE_UNAVAILABLE, "the model is still loading.", _RETRY_SOON)
        elif len(self._accepted) + len(self._intake.line) >= (limit := self.settings.queue_limit):
            exchange.refuse(
                HTTPStatus.SERVICE_UNAVAILABLE, f"the queue is full (serve.queue_limit: {limit}).", _RETRY_SOON
            )
        else:
            self._intake.take(exchange, self._routes[timed])

    def abandon(self, exchange: Exchange) -> None:
        if exchange.ticket in self._accepted:
            self._abandoned.add(exchange.ticket)

    def count_refusal(self, status: int) -> None:
        self._metrics.refused[int(status)] += 1

    def answered(self, answers: Sequence[Answer]) -> None:
        # Encoded here, on the instance's thread, before the model can reuse its output buffers.
        for ticket, outputs, _, _, queue, feed, compute, batch in answers:
            encode = self._accepted[ticket][1]
            try:
                headers, body = encode(outputs)
            except Exception as error:
                status = HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else HTTPStatus.INTERNAL_SERVER_ERROR
                self._outbox.append(partial(self._refuse, ticket, status, explain(error)))
            else:
                self._outbox.append(partial(self._reply, ticket, headers, body, queue + feed, compute, batch))
                self._encoded += len(body)
                if self._encoded > self._encoded_between_checks:
                    self._wait_for_readers()
        self._wake_loop()

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None:
        status, message = fault.status, fault.message
        if status is Status.ABANDONED:
            self._outbox.append(partial(self._retire, ticket))
        else:
            refusal = (400, message) if status is Status.BAD_REQUEST else (500, f"the model failed: {message}")
            self._outbox.append(partial(self._refuse, ticket, *refusal))
        self._wake_loop()

    def retried(self, ticket: int) -> None:
        """The engine never retries."""

    def _wait_for_readers(self) -> None:
        """Hold this instance until the unread replies leave room for more."""
        self._encoded = 0
        room = threading.Event()
        self._outbox.append(partial(self.buffers.replies.when_room, room.set))
        self._wake_loop()
        room.wait()

    def _accept(self, exchange: Exchange, decoded: Decoded) -> None:
        sample, encode, held = decoded
        if exchange.uploads:
            exchange.drop_body()
        self._queued.used += held
        # One hand-over for all that arrive in a turn of the loop, so that threads do not trade the GIL for each.
        if not self._unsubmitted:
            self._loop.call_soon(self._submit)
        self._unsubmitted.append(sample)
        self._accepted[self._tickets] = exchange, encode, held
        exchange.ticket = self._tickets
        self._tickets += 1

    def _retire(self, ticket: int) -> Exchange:
        exchange, _, held = self._accepted.pop(ticket)
        self._queued.used -= held
        if self._abandoned:
            self._abandoned.discard(ticket)
        return exchange

    def _submit(self) -> None:
        samples, self._unsubmitted = self._unsubmitted, []
        self._engine.submit(self._tickets - len(samples), samples)

    def _wake_loop(self) -> None:
        if not self._outbox_scheduled:
            self._outbox_scheduled = True
            self._loop.call_soon_threadsafe(self._empty_outbox)

    def _empty_outbox(self) -> None:
        self._outbox_scheduled = False
        while self._outbox:
            self._outbox.popleft()()
        if self._intake.line:
            self._intake.advance()

    def _reply(
        self, ticket: int, headers: tuple[tuple[str, str], ...], body: bytes, queue: int, compute: int, batch: int
    ) -> None:
        self._retire(ticket).respond(200, headers, body, server_timing(queue, compute, batch))
        self._metrics.observe(queue, compute, batch)

    def _refuse(self, ticket: int, status: int, message: str) -> None:
        if status >= 500 and message not in self._faults and len(self._faults) < _MOST_LOGGED_FAULTS:
            self._faults.add(message)
            _log.warning("%s", message)
        self._retire(ticket).refuse(status, message)

    def _serve_page(self, exchange: Exchange) -> None:
        exchange.drop_body()
        path = _path(exchange.url)
        if path in OPEN_PATHS and exchange.method in (b"GET", b"HEAD"):
            # Never behind other clients' pages.
            exchange.respond(*self._pages.health(path))
            return
        if self._waiting_pages >= _MOST_WAITING_PAGES:
            exchange.refuse(HTTPStatus.SERVICE_UNAVAILABLE, "too many requests are waiting.", _RETRY_SOON)
            return

        def respond(page: asyncio.Future[Page]) -> None:
            self._waiting_pages -= 1
            if page.cancelled() or page.exception():
                exchange.refuse(HTTPStatus.BAD_REQUEST, "the request's path cannot be read.")
            else:
                exchange.respond(*page.result())

        self._waiting_pages += 1
        arguments = exchange.method.decode(), path
        self._loop.run_in_executor(self._page_threads, self._pages.render, *arguments).add_done_callback(respond)


@lru_cache(64)
def _path(url: bytes) -> str:
    """The path of a request's target, which may be a whole URL."""
    path = _SCHEME_AND_HOST.sub(b"", url.partition(b"?")[0]) or b"/"
    return unquote(path.decode(errors="replace"))
