"""Sends samples to the nodes in turn, and waits for each reply on the caller's thread."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle
from typing import cast

from loadstone.dispatch.blocking_http import BlockingHttp
from loadstone.dispatch.node_queue import NodeQueue
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.sdk.signature import Arrays
from loadstone.trial.target import Answer, Sink

_WARM_SECONDS = 2.0


class InlineDispatcher:
    """Answers within `submit`, for one trial that has only one sample out at a time."""

    sink: Sink

    def __init__(
        self,
        nodes: Sequence[RemoteNode],
        check: Callable[[Arrays, Arrays], None],
        timeout: float,
        keep_alive: Sequence[bool],
    ) -> None:
        """`keep_alive` says which nodes keep a connection open, so that one can be opened ahead."""
        self._queues = [
            NodeQueue(number, node, check, timeout, self, blocking=True) for number, node in enumerate(nodes)
        ]
        self._keep_alive = keep_alive
        self._turns = cycle(self._queues)
        self._waiting: deque[tuple[int, Arrays]] = deque()
        self._running = False

    def start(self, sink: Sink) -> None:
        self.sink = sink
        for queue, keeps_alive in zip(self._queues, self._keep_alive, strict=True):
            # If it fails here, it will fail a request later, and be reported then.
            with suppress(OSError):
                if keeps_alive:
                    cast(BlockingHttp, queue.transport).open(_WARM_SECONDS)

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
        for queue in self._queues:
            queue.transport.close()
