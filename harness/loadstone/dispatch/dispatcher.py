"""Spreads samples over nodes, from one thread with one event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice
from time import perf_counter_ns
from typing import cast

import uvloop

from loadstone.config.network import Nodes
from loadstone.dispatch.conversations import Conversations
from loadstone.dispatch.generation_queue import GenerationQueue
from loadstone.dispatch.http import HttpTransport
from loadstone.dispatch.inline_dispatcher import InlineDispatcher
from loadstone.dispatch.node_queue import Backlog, NodeQueue
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.dispatch.reply_check import ReplyCheck
from loadstone.dispatch.transport import WARM_SECONDS
from loadstone.dispatch.windows import TimeoutGuard
from loadstone.sdk.signature import Arrays
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.target import Answer, Sink, Target


class Dispatcher:
    sink: Sink

    def __init__(
        self,
        nodes: Sequence[RemoteNode],
        options: Nodes,
        *,
        fixed_shapes: bool,
        conversations: Conversations | None = None,
    ) -> None:
        """`conversations` is for nodes that generate tokens."""
        # Our own nodes answer with an error where a model fails, so their outputs are the model's, however small.
        any_sizes = all(node.info for node in nodes) or options.batch_axis == "none"
        reply_check = ReplyCheck(nodes[0].signature, fixed_shapes=fixed_shapes, any_sizes=any_sizes)
        self._nodes, self._timeout = nodes, options.timeout
        self._may_be_inline = nodes[0].protocol.transport == "http" and not conversations
        self._check = check = reply_check if nodes[0].protocol.tensors else _accept
        # Those of the nodes in use.
        self.queues = [
            GenerationQueue(number, node, conversations, options.timeout, self)
            if conversations
            else NodeQueue(number, node, check, options.timeout, self)
            for number, node in enumerate(nodes)
        ]
        self._all_queues = self.queues
        self._enqueue = self._round_robin
        if options.balance == "least-outstanding":
            self._enqueue = self._least_outstanding
            shared: Backlog = deque()
            for queue in self.queues:
                queue.backlog = shared
        self._turn = 0
        self._answers: list[Answer] = []
        self._expiry_interval = min(0.25, options.timeout / 10)
        self._loop = uvloop.new_event_loop()
        # An error of ours would lose a sample. Raised from the thread, it ends the worker with its cause.
        self._crash: BaseException | None = None
        self._loop.set_exception_handler(self._on_crash)
        self._loop.call_soon(self._expire)
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)
        self._thread.start()

    def use(self, settings: DispatchSettings) -> Target:
        """Gives the target for a trial on as many nodes as the settings have, within their windows."""
        self.queues = self._all_queues[: len(settings.nodes)]
        if settings.one_at_a_time and self._may_be_inline:
            pools = [cast(HttpTransport, queue.transport) for queue in self.queues]
            return InlineDispatcher(self._nodes[: len(pools)], self._check, self._timeout, pools, self._loop)

        def apply() -> None:
            for queue, node in zip(self.queues, settings.nodes, strict=True):
                queue.limit = node.max_in_flight
                queue.connections = min(node.max_in_flight, node.connections or node.max_in_flight)
                queue.guard = TimeoutGuard(node, settings.timeout) if node.guarded else None

        self._loop.call_soon_threadsafe(apply)
        return self

    def start(self, sink: Sink) -> None:
        self.sink, self._turn = sink, 0
        for queue in self.queues:
            asyncio.run_coroutine_threadsafe(_open_connections(queue), self._loop).result()

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        self._loop.call_soon_threadsafe(self._enqueue, first_ticket, samples)

    def submit_to(self, node: int, samples: Sequence[Arrays]) -> None:
        """Sends these to one node, all at once. It is for probes, when nothing else is waiting."""

        async def send() -> None:
            queue = self.queues[node]
            queue.limit = queue.connections = len(samples)
            await _open_connections(queue)
            queue.backlog.append(enumerate(samples))
            queue.fill()

        asyncio.run_coroutine_threadsafe(send(), self._loop).result()

    def close_idle(self) -> None:
        """Closes the connections that probes left open, since a server may spend a thread or a slot on each."""
        for queue in self._all_queues:
            self._loop.call_soon_threadsafe(queue.transport.close)

    def flush(self) -> None:
        """Does nothing, since no sample waits for batch mates here."""

    def close(self) -> None:
        self.close_idle()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def collect(self, answer: Answer, alone: bool) -> None:
        """Gathers the replies of one turn of the loop, so that the sink costs half and a node wakes once."""
        self._answers.append(answer)
        if len(self._answers) == 1:
            if alone:
                self._deliver()
            else:
                self._loop.call_soon(self._deliver)

    def _deliver(self) -> None:
        answers, self._answers = self._answers, []
        for queue in self.queues:
            if queue.backlog:
                queue.fill()
        self.sink.answered(answers)

    def _round_robin(self, first: int, samples: Sequence[Arrays]) -> None:
        # Each sample's node is fixed here, so a slow node neither holds up the others nor loses work to them.
        queues, count = self.queues, len(samples)
        for offset in range(min(count, len(queues))):
            queue = queues[(self._turn + offset) % len(queues)]
            queue.backlog.append(islice(enumerate(samples, first), offset, None, len(queues)))
            queue.fill()
        self._turn = (self._turn + count) % len(queues)

    def _least_outstanding(self, first: int, samples: Sequence[Arrays]) -> None:
        queues = self.queues
        queues[0].backlog.append(enumerate(samples, first))
        while queues[0].backlog:
            # Starting from the node after the last choice, so that ties rotate.
            order = [(self._turn + step) % len(queues) for step in range(len(queues))]
            free = [number for number in order if len(queues[number].in_flight) < queues[number].limit]
            if not free:
                return
            chosen = min(free, key=lambda number: len(queues[number].in_flight))
            before = len(queues[chosen].in_flight)
            queues[chosen].fill(1)
            if len(queues[chosen].in_flight) > before:
                self._turn = chosen + 1

    def _expire(self) -> None:
        now = perf_counter_ns()
        for queue in self.queues:
            queue.expire(now)
        self._loop.call_later(self._expiry_interval, self._expire)

    def _on_crash(self, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        error = context.get("exception")
        if isinstance(error, BaseException) and not isinstance(error, OSError):
            self._crash = error
            loop.stop()

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()
        if self._crash:
            raise self._crash


def _accept(sample: Arrays, outputs: Arrays) -> None:
    """Stands in for the check of replies, where the protocol judges them itself."""


async def _open_connections(queue: NodeQueue) -> None:
    await queue.transport.warm(queue.connections, WARM_SECONDS)
