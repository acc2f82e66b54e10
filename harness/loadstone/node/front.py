"""Routes a node's requests: inference to the engine, on the event loop, and all else to Flask, off it."""

import asyncio
import hmac
import logging
import re
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from http import HTTPStatus
from time import monotonic
from urllib.parse import unquote

from loadstone.config.serve import Serve
from loadstone.engine.engine import Engine, RunAlone
from loadstone.node.buffers import Buffers
from loadstone.node.connection import Connection
from loadstone.node.exchange import Exchange
from loadstone.node.generations import GENERATION_PATHS, Generations
from loadstone.node.inference import Decoded, Encode, Inference, encoding_fault
from loadstone.node.intake import Intake, Route
from loadstone.node.lease import MOST_REQUEST_BYTES, Lease
from loadstone.node.metrics import Metrics
from loadstone.node.pages import OPEN_PATHS, Page, Pages
from loadstone.node.request_parser import CheckHead, RefusedError, ReplyHeaders, RequestHeaders
from loadstone.protocols.server_timing import server_timing
from loadstone.sdk.language_model import LanguageModel
from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import Answers, Target

_log = logging.getLogger("loadstone")

_MOST_WAITING_PAGES = 256
_MOST_LOGGED_FAULTS = 20
_KSERVE_ENDINGS = ("/infer", "/infer/", "/versions/1/infer", "/versions/1/infer/")
_MLPERF_PATHS = {"/predict", "/predict/"}
_FEWEST_TO_EARN_LEASE, _MOST_TO_EARN_LEASE = 8, 4096
_RETRY_SOON = (("Retry-After", "1"),)
_SCHEME_AND_HOST = re.compile(rb"(?i)^https?://[^/]*")


class Front:
    """Handles every connection's requests, and turns the engine's outcomes into their replies."""

    def __init__(self, settings: Serve, token: str | None, model_name: str, pages: Pages, metrics: Metrics) -> None:
        self.settings = settings
        self.connections: set[Connection] = set()
        self.buffers = Buffers(settings.max_buffered)
        self.check_head: CheckHead | None = partial(_check_token, token.encode()) if token else None
        self._queued = self.buffers.queued
        self._intake = Intake(self._queued, settings.max_body, self._accept)
        # The instances ask the loop for room after encoding this many bytes, and not for each reply.
        self._encoded_between_checks = min(4 << 20, self.buffers.replies.size // 8)
        self._encoded = 0
        self._pages = pages
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._page_threads = ThreadPoolExecutor(2, "pages")
        self._waiting_pages = 0
        base = f"/v2/models/{model_name}"
        self._kserve_paths = {base + ending for ending in _KSERVE_ENDINGS}
        self._inference_paths = GENERATION_PATHS if pages.info.generates else self._kserve_paths | _MLPERF_PATHS
        self._generations: Generations | None = None
        # The route of each inference path. It is empty until the model is loaded.
        self._routes: dict[str, Route[Decoded]] = {}
        self._next_ticket = 0
        # By ticket: the exchange, how to encode its outputs, and the bytes that it holds.
        self._accepted: dict[int, tuple[Exchange, Encode, int]] = {}
        self._abandoned: set[int] = set()
        self._unsubmitted: list[Arrays] = []
        # Work that the instances' threads leave for the event loop.
        self._outbox: deque[Callable[[], object]] = deque()
        self._outbox_scheduled = False
        self._logged_faults: set[str] = set()
        self._lease: Lease | None = None
        # The connection whose requests have lately come alone, how many of them have, and how many earn a lease.
        self._lone_client: Connection | None = None
        self._lone_requests, self._to_earn_lease = 0, _FEWEST_TO_EARN_LEASE
        metrics.in_flight = self._in_flight
        metrics.shares = self.buffers.shares

    def open(self, engine: Target, abandoned: set[int], inference: Inference, lender: Engine | None = None) -> None:
        """Start taking inference requests. A `lender` may lend an instance to a lone client."""
        self._engine, self._abandoned, self._lender = engine, abandoned, lender
        engine.start(self)
        self._routes = dict.fromkeys(self._kserve_paths, inference.kserve)
        self._routes |= dict.fromkeys(_MLPERF_PATHS, inference.mlperf)

    def open_for_language_model(self, model: LanguageModel, names: list[str]) -> None:
        self._generations = Generations(model, names, self._queued, self.settings.max_body, self._metrics)

    def recall(self) -> None:
        if self._lease:
            self._lease.recall()

    def close(self) -> None:
        self.recall()
        if self._generations:
            self._generations.close()
        self._page_threads.shutdown(wait=False, cancel_futures=True)
        self._intake.close()

    def check_clocks(self) -> None:
        now = monotonic()
        for connection in list(self.connections):
            connection.check_clock(now)
        self.buffers.small_uploads.advance()
        self.buffers.large_uploads.advance()

    def handle(self, exchange: Exchange) -> None:
        path = _path(exchange.url)
        if path not in self._inference_paths:
            self._serve_page(exchange, path)
        elif exchange.method != b"POST":
            exchange.refuse(HTTPStatus.METHOD_NOT_ALLOWED, "inference takes a POST.", (("Allow", "POST"),))
        elif not self._routes and not self._generations:
            exchange.refuse(HTTPStatus.SERVICE_UNAVAILABLE, "the model is still loading.", _RETRY_SOON)
        elif self._in_flight() >= (limit := self.settings.queue_limit):
            exchange.refuse(
                HTTPStatus.SERVICE_UNAVAILABLE, f"the queue is full (serve.queue_limit: {limit}).", _RETRY_SOON
            )
        elif self._generations:
            self._generations.take(exchange, path)
        else:
            self._intake.take(exchange, self._routes[path])

    def abandon(self, exchange: Exchange) -> None:
        if self._generations:
            self._generations.abandon(exchange)
        elif exchange.ticket in self._accepted:
            self._abandoned.add(exchange.ticket)

    def count_refusal(self, status: int) -> None:
        self._metrics.refused[int(status)] += 1

    def answered(self, answers: Answers) -> None:
        # Encoded here, on the instance's thread, before the model can reuse its output buffers.
        for ticket, outputs, _, _, queue, feed, compute, batch in answers:
            _, encode, _ = self._accepted[ticket]
            try:
                headers, body = encode(outputs)
            except Exception as error:
                self._outbox.append(partial(self._fail, ticket, encoding_fault(error)))
            else:
                self._outbox.append(partial(self._reply, ticket, headers, body, queue + feed, compute, batch))
                self._encoded += len(body)
                if self._encoded > self._encoded_between_checks:
                    self._wait_for_readers()
        self._wake_loop()

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None:
        if fault.status is Status.ABANDONED:
            self._outbox.append(partial(self._retire, ticket))
        else:
            self._outbox.append(partial(self._fail, ticket, fault))
        self._wake_loop()

    def retried(self, ticket: int) -> None:
        """Do nothing, since the engine never retries."""

    def _in_flight(self) -> int:
        if self._generations:
            return self._generations.in_flight()
        return len(self._accepted) + len(self._intake.waiting) + bool(self._lease and self._lease.busy)

    def _wait_for_readers(self) -> None:
        """Hold this instance until the unread replies leave room for more."""
        self._encoded = 0
        room = threading.Event()
        self._outbox.append(partial(self.buffers.replies.when_room, room.set))
        self._wake_loop()
        room.wait()

    def _accept(self, exchange: Exchange, decoded: Decoded) -> None:
        sample, encode, held = decoded
        self.recall()
        if self._accepted or exchange.connection is not self._lone_client or len(exchange.body) > MOST_REQUEST_BYTES:
            self._lone_client, self._lone_requests = exchange.connection, 0
        if exchange.uploads:
            exchange.drop_body()
        self._queued.used += held
        # One hand-over for all that arrive in a turn of the loop, so that threads do not trade the GIL for each.
        if not self._unsubmitted:
            self._loop.call_soon(self._submit)
        self._unsubmitted.append(sample)
        self._accepted[self._next_ticket] = exchange, encode, held
        exchange.ticket = self._next_ticket
        self._next_ticket += 1

    def _retire(self, ticket: int) -> Exchange:
        exchange, _, held = self._accepted.pop(ticket)
        self._queued.used -= held
        if self._abandoned:
            self._abandoned.discard(ticket)
        return exchange

    def _submit(self) -> None:
        samples, self._unsubmitted = self._unsubmitted, []
        self._engine.submit(self._next_ticket - len(samples), samples)

    def _wake_loop(self) -> None:
        if not self._outbox_scheduled:
            self._outbox_scheduled = True
            self._loop.call_soon_threadsafe(self._empty_outbox)

    def _empty_outbox(self) -> None:
        self._outbox_scheduled = False
        while self._outbox:
            self._outbox.popleft()()
        if self._intake.waiting:
            self._intake.advance()

    def _reply(self, ticket: int, headers: ReplyHeaders, body: bytes, queue: int, compute: int, batch: int) -> None:
        exchange = self._retire(ticket)
        exchange.respond(200, headers, body, server_timing(queue, compute, batch))
        self._metrics.observe(queue, compute, batch)
        self._lone_requests += 1
        if self._lone_requests >= self._to_earn_lease and not self._accepted:
            # Later, since the transport writes at the end of the loop's turn.
            self._loop.call_soon(self._lend, exchange.connection)

    def _lend(self, connection: Connection) -> None:
        is_alone = connection is self._lone_client and not self._lease and not self._in_flight()
        if not (self._lender and is_alone and (client := connection.lend())):
            return
        self._lease = lease = Lease(
            client, lambda url: self._routes.get(_path(url)), self.settings.max_body, self.check_head, self._metrics
        )

        def borrow(run_alone: RunAlone) -> None:
            lease.serve(run_alone)
            # The loop has closed if the node was stopped at once.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._take_back, connection, lease)

        self._lender.lend(borrow)

    def _take_back(self, connection: Connection, lease: Lease) -> None:
        lease.close()
        self._lease, self._lone_requests = None, 0
        # A client that gains nothing by it, as one whose requests come in parts, is offered one ever more seldom.
        paid = lease.served >= _FEWEST_TO_EARN_LEASE
        self._to_earn_lease = _FEWEST_TO_EARN_LEASE if paid else min(_MOST_TO_EARN_LEASE, 2 * self._to_earn_lease)
        if exchange := connection.take_back(lease.unanswered is not None):
            if isinstance(lease.unanswered, Fault):
                self._refuse(exchange, lease.unanswered)
            else:
                connection.send(exchange, lease.unanswered or b"")

    def _fail(self, ticket: int, fault: Fault) -> None:
        self._refuse(self._retire(ticket), fault)

    def _refuse(self, exchange: Exchange, fault: Fault) -> None:
        if fault.status is Status.BAD_REQUEST:
            exchange.refuse(HTTPStatus.BAD_REQUEST, fault.message)
            return
        message = f"the model failed: {fault.message}" if fault.status is Status.MODEL_ERROR else fault.message
        if message not in self._logged_faults and len(self._logged_faults) < _MOST_LOGGED_FAULTS:
            self._logged_faults.add(message)
            _log.warning("%s", message)
        exchange.refuse(HTTPStatus.INTERNAL_SERVER_ERROR, message)

    def _serve_page(self, exchange: Exchange, path: str) -> None:
        exchange.drop_body()
        if path in OPEN_PATHS and exchange.method in (b"GET", b"HEAD"):
            # Answered here, so that it never waits behind other clients' pages.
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
        rendering = self._loop.run_in_executor(self._page_threads, self._pages.render, exchange.method.decode(), path)
        rendering.add_done_callback(respond)


def _check_token(token: bytes, method: bytes, url: bytes, headers: RequestHeaders) -> None:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token):
        return
    if method in (b"GET", b"HEAD") and _path(url) in OPEN_PATHS:
        return
    challenge = (("WWW-Authenticate", "Bearer"),)
    raise RefusedError(HTTPStatus.UNAUTHORIZED, "this node needs `Authorization: Bearer TOKEN`.", challenge)


@lru_cache(64)
def _path(url: bytes) -> str:
    """Return the path of a request's target, which may be a whole URL."""
    path = _SCHEME_AND_HOST.sub(b"", url.partition(b"?")[0]) or b"/"
    return unquote(path.decode(errors="replace"))
