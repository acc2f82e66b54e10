"""Serves a simulated system on loopback, in MLPerf's JSON protocol. It only waits, and so keeps to its times."""

import asyncio
import json
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

import httptools

from loadstone.machine.resources import connection_limit
from truth_systems import Queue, System, queues


@contextmanager
def served(system: System, seed: int = 0) -> Iterator[list[str]]:
    """Start the nodes in a process of their own, and give their URLs."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(system, seed, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def _serve(system: System, seed: int, parent: Connection) -> None:
    async def main() -> None:
        loop, urls = asyncio.get_running_loop(), []
        for number, queue in enumerate(queues(system, seed), 1):
            server = await loop.create_server(
                lambda queue=queue, number=number: _Client(system, queue, f"node-{number}"), "127.0.0.1", backlog=4096
            )
            urls.append(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        parent.send(urls)
        # The pipe becomes readable when the parent is gone.
        orphaned = asyncio.Event()
        loop.add_reader(parent.fileno(), orphaned.set)
        await orphaned.wait()

    connection_limit()
    asyncio.run(main())


class _Client(asyncio.Protocol):
    def __init__(self, system: System, queue: Queue, name: str) -> None:
        self._system, self._queue, self._name = system, queue, name
        self._parser = httptools.HttpRequestParser(self)
        self._url = self._body = b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url, self._body = url, b""

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        if self._url != b"/predict/":
            self._reply(200 if self._url == b"/getname/" else 404, {"name": self._name})
            return
        arrival = time.monotonic()
        if (times := self._queue.serve(arrival, self._body)) is None:
            self._reply(429, {"error": "too many requests"})
            return
        timing = ""
        if self._system.reports_times:
            waited, worked = 1000 * (times.start - arrival), 1000 * (times.end - times.start)
            timing = f"Server-Timing: queue;dur={waited:.3f}, compute;dur={worked:.3f}\r\n"
        asyncio.get_running_loop().call_at(times.end + self._system.link, self._reply, 200, {"result": [1.5]}, timing)

    def _reply(self, status: int, document: object, timing: str = "") -> None:
        body = json.dumps(document)
        if not self._transport.is_closing():
            self._transport.write(f"HTTP/1.1 {status} -\r\n{timing}Content-Length: {len(body)}\r\n\r\n{body}".encode())
