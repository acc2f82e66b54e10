"""Reads the nodes' own Prometheus metrics during a trial, on a thread for each, so that nothing waits for them."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus

from loadstone.analysis.server_metrics import MetricsHistory
from loadstone.config.network import Nodes
from loadstone.dispatch.endpoint import Endpoint
from loadstone.protocols.prometheus import ROUTES, Page, is_known_server, read_page
from loadstone.sdk.errors import LoadstoneError
from loadstone.trial.dispatch_settings import NodeSettings
from loadstone.trial.result import ServerMetrics

INTERVAL = 0.5
# The most that the reading before a trial, or the one after it, may hold the command up.
PATIENCE = 2.0
_TIMEOUT = 5.0
# How often a server that has never given its metrics may fail to answer, or say that it is busy.
_MOST_SILENCES = 3
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


class _Source:
    """Remembers, for a whole command, where one node has its metrics or that it has none."""

    def __init__(self, url: str, options: Nodes) -> None:
        self._url, self._options = url, options.model_copy(update={"timeout": _TIMEOUT})
        self._endpoint: Endpoint | None = None
        self._found = False
        self._silences = 0
        # Those that may still have them.
        self.routes = list(ROUTES)

    def read(self) -> Page | None:
        for route in list(self.routes):
            status, body = self._fetch(route)
            if status == HTTPStatus.OK and is_known_server(body):
                self._found, self.routes = True, [route]
                return read_page(body)
            if self._found:
                break
            if status is None or status in _BUSY:
                self._silences += 1
                if self._silences >= _MOST_SILENCES:
                    self.routes = []
                break
            self.routes = [other for other in self.routes if other != route]
        return None

    def _fetch(self, route: str) -> tuple[int | None, bytes]:
        with suppress(LoadstoneError):
            self._endpoint = self._endpoint or Endpoint(self._url, self._options)
            return self._endpoint.fetch("GET", route)
        return None, b""


class _Follower(threading.Thread):
    """Reads one node from before a trial until after it."""

    def __init__(self, name: str, source: _Source, over: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self._source, self._over = source, over
        self._history, self._lock = MetricsHistory(), threading.Lock()
        self.has_read = threading.Event()

    def run(self) -> None:
        last = False
        while self._source.routes and not last:
            last, asked = self._over.is_set(), time.perf_counter_ns()
            page, answered = self._source.read(), time.perf_counter_ns()
            if page is not None:
                with self._lock:
                    self._history.add(page, asked, answered)
            self.has_read.set()
            # A page that is slow to make is work for the server, so it is asked for less often.
            took = (answered - asked) / 1e9
            self._over.wait(max(INTERVAL - took, took))
        self.has_read.set()

    def summary(self, began: int, ended: int) -> ServerMetrics | None:
        with self._lock:
            return self._history.summary(self.name, began, ended)


class TrialMetrics:
    def __init__(self, followers: Sequence[_Follower], over: threading.Event) -> None:
        self._followers, self._over = followers, over

    def finish(self, began: int, ended: int) -> list[ServerMetrics]:
        """Take a last reading, and sum up the trial between two times on this machine's clock."""
        self._over.set()
        deadline = time.monotonic() + PATIENCE
        for follower in self._followers:
            follower.join(max(0, deadline - time.monotonic()))
        return [metrics for follower in self._followers if (metrics := follower.summary(began, ended))]


class MetricsReader:
    def __init__(self, options: Nodes) -> None:
        self._options = options
        self._sources: dict[str, _Source] = {}

    @contextmanager
    def following(self, nodes: Sequence[NodeSettings]) -> Iterator[TrialMetrics]:
        """Read these nodes for the length of the block, which begins once they have been read once."""
        over, followers = threading.Event(), []
        for node in nodes:
            source = self._sources.setdefault(node.url, _Source(node.url, self._options))
            followers.append(_Follower(node.name, source, over))
        try:
            for follower in followers:
                follower.start()
            deadline = time.monotonic() + PATIENCE
            for follower in followers:
                follower.has_read.wait(max(0, deadline - time.monotonic()))
            yield TrialMetrics(followers, over)
        finally:
            over.set()
