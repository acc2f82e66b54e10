"""Routes a node's requests: inference to the engine, on the event loop, and all else to Flask, off it."""

import asyncio
import hmac
import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from http import HTTPStatus
from urllib.parse import unquote

from loadstone.config.serve import Serve
from loadstone.errors import InputError, explain
from loadstone.node.connection import Connection, Exchange, RefusedError
from loadstone.node.inference import Encode, Inference, Route
from loadstone.node.metrics import Metrics
from loadstone.node.pages import OPEN_PATHS, Pages
from loadstone.plugins.signature import Arrays
from loadstone.protocols.server_timing import server_timing
from loadstone.target import UNKNOWN, Answer, Status, Target

_log = logging.getLogger("loadstone")

_MOST_WAITING_PAGES = 256
_MOST_LOGGED_FAULTS = 20
_RETRY_SOON = (("Retry-After", "1"),)


class Front:
    def __init__(self, settings: Serve, token: str | None, model_name: str, pages: Pages, metrics: Metrics) -> None:
        self.settings = settings
        self.connections: set[Connection] = set()
        self._token = token.encode() if token else None
        self._pages = pages
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._page_threads = ThreadPoolExecutor(2, "pages")
        self._waiting_pages = 0
        base = f"/v2/models/{model_name}"
        self._timed = {f"{base}/infer": "kserve", f"{base}/versions/1/infer": "kserve"}
        self._timed |= {"/predict/": "mlperf", "/predict": "mlperf"}
        self._routes: dict[str, Route] = {}
        self._tickets = 0
        self._accepted: dict[int, tuple[Exchange, Encode]] = {}
        self._unsubmitted: list[Arrays] = []
        self._outbox: deque[Callable[[], None]] = deque()
        self._outbox_scheduled = False
        self._faults: set[str] = set()
        metrics.in_flight = self._accepted.__len__

    def open(self, engine: Target, inference: Inference) -> None:
        """Start taking inference requests."""
        self._engine = engine
        engine.start(self)
        self._routes = {"kserve": inference.kserve, "mlperf": inference.mlperf}

    def close(self) -> None:
        self._page_threads.shutdown(wait=False, cancel_futures=True)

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
        elif len(self._accepted) >= (limit := self.settings.queue_limit):
            exchange.refuse(
                HTTPStatus.SERVICE_UNAVAILABLE, f"the queue is full (serve.queue_limit: {limit}).", _RETRY_SOON
            )
        else:
            self._accept(exchange, self._routes[timed])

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
        self._wake_loop()

    def failed(self, ticket: int, status: Status, message: str, node: int = UNKNOWN, sent: int = UNKNOWN) -> None:
        refusal = (400, message) if status is Status.BAD_REQUEST else (500, f"the model failed: {message}")
        self._outbox.append(partial(self._refuse, ticket, *refusal))
        self._wake_loop()

    def retried(self, ticket: int) -> None:
        """The engine never retries."""

    def _accept(self, exchange: Exchange, route: Route) -> None:
        try:
            sample, encode = route(exchange)
        except Exception as error:
            exchange.refuse(HTTPStatus.BAD_REQUEST, explain(error))
            return
        # One hand-over for all that arrive in a turn of the loop, so that threads do not trade the GIL for each.
        if not self._unsubmitted:
            self._loop.call_soon(self._submit)
        self._unsubmitted.append(sample)
        self._accepted[self._tickets] = exchange, encode
        self._tickets += 1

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

    def _reply(
        self, ticket: int, headers: tuple[tuple[str, str], ...], body: bytes, queue: int, compute: int, batch: int
    ) -> None:
        self._accepted.pop(ticket)[0].respond(200, headers, body, server_timing(queue, compute, batch))
        self._metrics.observe(queue, compute, batch)

    def _refuse(self, ticket: int, status: int, message: str) -> None:
        if status >= 500 and message not in self._faults and len(self._faults) < _MOST_LOGGED_FAULTS:
            self._faults.add(message)
            _log.warning("%s", message)
        self._accepted.pop(ticket)[0].refuse(status, message)

    def _serve_page(self, exchange: Exchange) -> None:
        if self._waiting_pages >= _MOST_WAITING_PAGES:
            exchange.refuse(HTTPStatus.SERVICE_UNAVAILABLE, "too many requests are waiting.", _RETRY_SOON)
            return

        def respond(page: asyncio.Future[tuple[int, tuple[tuple[str, str], ...], bytes]]) -> None:
            self._waiting_pages -= 1
            if page.cancelled() or page.exception():
                exchange.refuse(HTTPStatus.BAD_REQUEST, "the request's path cannot be read.")
            else:
                exchange.respond(*page.result())

        self._waiting_pages += 1
        arguments = exchange.method.decode(), _path(exchange.url)
        self._loop.run_in_executor(self._page_threads, self._pages.render, *arguments).add_done_callback(respond)


@lru_cache(64)
def _path(url: bytes) -> str:
    return unquote(url.partition(b"?")[0].decode(errors="replace"))
