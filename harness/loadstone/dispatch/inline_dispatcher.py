"""Sends samples to the nodes in turn, and waits for each reply on the caller's thread."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle
from typing import cast

from loadstone.dispatch.blocking_http import BlockingHttp
from loadstone.dispatch.http import HttpTransport
from loadstone.dispatch.node_queue import NodeQueue
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.dispatch.transport import WARM_SECONDS
from loadstone.sdk.signature import Arrays
from loadstone.trial.target import Answer, Sink


class InlineDispatcher:
    """Answers within `submit`, for one trial that has only one sample out at a time."""

    sink: Sink

    def __init__(
        self,
        nodes: Sequence[RemoteNode],
        check: Callable[[Arrays, Arrays], None],
        timeout: float,
        pools: Sequence[HttpTransport],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        """A connection is borrowed from each node's pool, since a server may have a thread for only one."""
        self._queues = [
            NodeQueue(number, node, check, timeout, self, blocking=True) for number, node in enumerate(nodes)
        ]
        self._pairs = [
            (cast(BlockingHttp, queue.transport), pool) for queue, pool in zip(self._queues, pools, strict=True)
        ]
        self._loop = loop
        self._turns = cycle(self._queues)
        self._waiting: deque[tuple[int, Arrays]] = deque()
        self._running = False

    def start(self, sink: Sink) -> None:
        self.sink = sink
        for transport, pool in self._pairs:
            if connection := asyncio.run_coroutine_threadsafe(pool.lend(), self._loop).result():
                transport.adopt(connection)
            elif pool.keeps_alive:
                # If it fails here, it will fail a request later, and be reported then.
                with suppress(OSError):
                    transport.open(WARM_SECONDS)

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        self._waiting += enumerate(samples, first_ticket)
        if self._running:
            # A closed loop submits as it hears an answer, and sending that now would nest without end.
            return
        self._running = True
        while self._waiting:
            next(self._turns).send(*self._waiting.popleft())
        self._running = False

    def collect(self, answer: Answer, alone: bool) -> None:
        self.sink.answered([answer])

    def flush(self) -> None:
        self.close()

    def close(self) -> None:
        for transport, pool in self._pairs:
            if connection := transport.release():
                asyncio.run_coroutine_threadsafe(pool.take_back(connection), self._loop).result()
