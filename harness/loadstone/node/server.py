"""Runs a node: it listens, loads its model, serves, and drains when it is told to stop."""

import asyncio
import gc
import ipaddress
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from time import monotonic
from typing import Any

import uvloop

from loadstone.config.schema import Config
from loadstone.config.serve import Serve
from loadstone.machine.resources import connection_limit, core_count
from loadstone.machine.sampler import Sampler
from loadstone.machine.system import describe_system
from loadstone.node.connection import Connection
from loadstone.node.front import Front
from loadstone.node.metrics import Metrics
from loadstone.node.pages import Pages
from loadstone.node.startup import Started, StartedLanguageModel, start_model
from loadstone.protocols.node_info import NodeInfo
from loadstone.sdk.errors import InputError, RunError, explain
from loadstone.toolkit.tls import server_context
from loadstone.trial.target import SWITCH_INTERVAL

_log = logging.getLogger("loadstone")


def serve_node(
    config: Config, on_ready: Callable[[str], None], cores: int | None = None, memory: int | None = None
) -> None:
    """Serve until SIGTERM, or until Ctrl-C, which is raised once the node has drained."""
    previous = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        if uvloop.run(_Node(config, cores or core_count(), memory).run(on_ready)) == signal.SIGINT:
            raise KeyboardInterrupt
    finally:
        sys.setswitchinterval(previous)


class _Node:
    def __init__(self, config: Config, cores: int, memory: int | None) -> None:
        assert config.model is not None
        self._config = config
        self._cores, self._memory = cores, memory
        connections = min(config.serve.max_connections, connection_limit())
        self._settings = config.serve.model_copy(update={"max_connections": connections})
        self._model_name = config.serve.model or Path(config.model.kind.rpartition(":")[2]).name.lower()
        self._generates = config.model.generates
        self._signals: asyncio.Queue[int] = asyncio.Queue()

    async def run(self, on_ready: Callable[[str], None]) -> int:
        """Serve until a signal comes, and return its number."""
        settings, loop = self._settings, asyncio.get_running_loop()
        token = settings.token.read() if settings.token else None
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, self._signals.put_nowait, number)
        server = await self._bind()
        host, port = server.sockets[0].getsockname()[:2]
        url = _url(host, port, secure=bool(settings.tls))
        info = NodeInfo(
            name=settings.name or f"{platform.node()}:{port}",
            ready=False,
            model=self._model_name,
            generates=self._generates,
            queue_limit=settings.queue_limit,
            max_connections=settings.max_connections,
            system=describe_system(),
        )
        metrics = Metrics()
        self._pages = Pages(info, metrics)
        self._front = Front(settings, token, self._model_name, self._pages, metrics)
        if any(not ipaddress.ip_address(socket.getsockname()[0]).is_loopback for socket in server.sockets):
            _warn_if_unprotected(url, settings, has_token=bool(token))

        clock = asyncio.ensure_future(self._watch_connections())
        stop = asyncio.ensure_future(self._signals.get())
        try:
            await server.start_serving()
            _log.info("Listening on %s, and loading the model.", url)
            loading = self._load()
            either: list[asyncio.Future[Any]] = [loading, stop]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if loading.done():
                self._open(loading.result())
                on_ready(url)
            await stop
            server.close()
            await self._drain()
        finally:
            server.close()
            clock.cancel()
            stop.cancel()
            self._front.close()
            if self._pages.sampler:
                self._pages.sampler.close()
        return stop.result()

    async def _bind(self) -> asyncio.Server:
        settings = self._settings
        tls = server_context(settings.tls.ca, settings.tls.cert, settings.tls.key) if settings.tls else None
        try:
            return await asyncio.get_running_loop().create_server(
                lambda: Connection(self._front),
                settings.host.strip("[]"),
                settings.port,
                backlog=4096,
                ssl=tls,
                ssl_handshake_timeout=settings.request_timeout if tls else None,
                start_serving=False,
            )
        except (OSError, UnicodeError) as error:
            reason = str(getattr(error, "strerror", None) or error).rpartition(": ")[2]
            raise InputError(
                f"cannot listen on {settings.host}, port {settings.port}: {reason}. Choose another --port or --host."
            ) from error

    def _load(self) -> asyncio.Future[Started | StartedLanguageModel]:
        outcome: Future[Started | StartedLanguageModel] = Future()

        def load() -> None:
            try:
                outcome.set_result(start_model(self._config, self._model_name, self._cores, self._memory))
            except InputError as error:
                outcome.set_exception(error)
            except BaseException as error:
                outcome.set_exception(RunError(f"the model could not be loaded: {explain(error)}"))

        # A daemon, so that a signal during a long download ends the process.
        threading.Thread(target=load, name="loading", daemon=True).start()
        return asyncio.wrap_future(outcome)

    def _open(self, started: Started | StartedLanguageModel) -> None:
        # A full collection over a framework's objects would pause every request for 100 ms or more.
        gc.freeze()
        self._pages.sampler = Sampler(os.getpid(), started.gpus) if self._config.telemetry else None
        name = self._model_name
        if isinstance(started, Started):
            self._front.open(started.engine, started.abandoned, started.inference, started.lender)
        else:
            name = self._config.serve.model or started.info["description"].name
            self._front.open_for_language_model(started.model, [name, self._model_name])
        self._pages.info = self._pages.info.model_copy(update={**started.info, "model": name, "ready": True})

    async def _watch_connections(self) -> None:
        settings = self._settings
        while True:
            await asyncio.sleep(min(1.0, settings.request_timeout / 4, settings.idle_timeout / 4))
            self._front.check_clocks()

    async def _drain(self) -> None:
        """Wait for the accepted requests to be answered, or for a second signal."""
        self._pages.info = self._pages.info.model_copy(update={"ready": False})
        _log.info("Finishing the accepted requests, then stopping.")
        deadline = monotonic() + self._settings.drain_timeout
        while self._front.connections and self._signals.empty() and monotonic() < deadline:
            for connection in list(self._front.connections):
                connection.drain()
            await asyncio.sleep(0.02)
        if unanswered := sum(len(connection.pending) for connection in self._front.connections):
            _log.warning("Stopped with %d requests unanswered.", unanswered)


def _url(host: str, port: int, *, secure: bool) -> str:
    scheme = "https" if secure else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _warn_if_unprotected(url: str, settings: Serve, *, has_token: bool) -> None:
    if not has_token and not (settings.tls and settings.tls.ca):
        _log.warning("%s is open to the network with no token, so anyone can use it. Set serve.token.", url)
    elif not settings.tls:
        _log.warning("%s is open to the network without TLS, so its token travels in the clear. Set serve.tls.", url)
