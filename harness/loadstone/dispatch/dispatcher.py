"""The target that sends samples to nodes, from one thread with one event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice
from time import perf_counter_ns

import uvloop

from loadstone.config.network import Nodes
from loadstone.dispatch.node_queue import Backlog, NodeQueue
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.dispatch.replies import ReplyCheck
from loadstone.dispatch.windows import TimeoutGuard
from loadstone.sdk.signature import Arrays
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.target import Answer, Sink

_WARM_SECONDS = 2.0


class Dispatcher:
    sink: Sink

    def __init__(self, peers: Sequence[RemoteNode], nodes: Nodes, *, fixed_shapes: bool) -> None:
        check = (
            ReplyCheck(peers[0].signature, fixed_shapes=fixed_shapes) if peers[0].protocol.tensors else lambda *_: None
        )
        self.lanes = [NodeQueue(number, peer, check, nodes.timeout, self) for number, peer in enumerate(peers)]
        self._all_lanes = self.lanes
        self._enqueue = self._round_robin
        if nodes.balance == "least-outstanding":
            self._enqueue = self._least_outstanding
            shared: Backlog = deque()
            for lane in self.lanes:
                lane.backlog = shared
        self._turn = 0
        self._answers: list[Answer] = []
        self._tick = min(0.25, nodes.timeout / 10)
        self._loop = uvloop.new_event_loop()
        # A fault of ours would lose a sample. Raised from the thread, it ends the worker with its cause.
        self._fault: BaseException | None = None
        self._loop.set_exception_handler(self._on_fault)
        self._loop.call_soon(self._expire)
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)
        self._thread.start()

    def use(self, settings: DispatchSettings) -> None:
        """Send to as many nodes as the settings have, within their windows. Call it between trials."""
        self.lanes = self._all_lanes[: len(settings.nodes)]

        def apply() -> None:
            for lane, node in zip(self.lanes, settings.nodes, strict=True):
                lane.limit = node.max_in_flight
                lane.connections = min(node.max_in_flight, node.connections or node.max_in_flight)
                lane.guard = TimeoutGuard(node, settings.timeout) if node.guarded else None

        self._loop.call_soon_threadsafe(apply)

    def start(self, sink: Sink) -> None:
        self.sink, self._turn = sink, 0
        for lane in self.lanes:
            asyncio.run_coroutine_threadsafe(_open_connections(lane), self._loop).result()

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        self._loop.call_soon_threadsafe(self._enqueue, first_ticket, samples)

    def submit_to(self, node: int, samples: Sequence[Arrays]) -> None:
        """Send these to one node, all at once. For probes, when nothing else is waiting."""

        async def send() -> None:
            lane = self.lanes[node]
            lane.limit = lane.connections = len(samples)
            await _open_connections(lane)
            lane.backlog.append(enumerate(samples))
            lane.fill()

        asyncio.run_coroutine_threadsafe(send(), self._loop).result()

    def close_idle(self) -> None:
        """A server that spends a thread or a slot on each connection gets back those that probes left open."""
        for lane in self._all_lanes:
            self._loop.call_soon_threadsafe(lane.transport.close)

    def flush(self) -> None:
        """Nothing here waits for batch mates."""

    def close(self) -> None:
        self.close_idle()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def collect(self, answer: Answer, alone: bool) -> None:
        """The replies of one turn of the loop are handled together: the sink costs half, and a node wakes once."""
        self._answers.append(answer)
        if len(self._answers) == 1:
            if alone:
                self._deliver()
            else:
                self._loop.call_soon(self._deliver)

    def _deliver(self) -> None:
        answers, self._answers = self._answers, []
        for lane in self.lanes:
            if lane.backlog:
                lane.fill()
        self.sink.answered(answers)

    def _round_robin(self, first: int, samples: Sequence[Arrays]) -> None:
        # Each sample's node is fixed here, so a slow node neither holds up the others nor loses work to them.
        lanes, count = self.lanes, len(samples)
        for offset in range(min(count, len(lanes))):
            lane = lanes[(self._turn + offset) % len(lanes)]
            lane.backlog.append(islice(enumerate(samples, first), offset, None, len(lanes)))
            lane.fill()
        self._turn = (self._turn + count) % len(lanes)

    def _least_outstanding(self, first: int, samples: Sequence[Arrays]) -> None:
        lanes = self.lanes
        lanes[0].backlog.append(enumerate(samples, first))
        while lanes[0].backlog:
            # Starting from the node after the last choice, so that ties rotate.
            order = [(self._turn + step) % len(lanes) for step in range(len(lanes))]
            free = [number for number in order if len(lanes[number].in_flight) < lanes[number].limit]
            if not free:
                return
            chosen = min(free, key=lambda number: len(lanes[number].in_flight))
            before = len(lanes[chosen].in_flight)
            lanes[chosen].fill(1)
            if len(lanes[chosen].in_flight) > before:
                self._turn = chosen + 1

    def _expire(self) -> None:
        now = perf_counter_ns()
        for lane in self.lanes:
            lane.expire(now)
        self._loop.call_later(self._tick, self._expire)

    def _on_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        fault = context.get("exception")
        if isinstance(fault, BaseException) and not isinstance(fault, OSError):
            self._fault = fault
            loop.stop()

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()
        if self._fault:
            raise self._fault


async def _open_connections(lane: NodeQueue) -> None:
    await lane.transport.warm(lane.connections, _WARM_SECONDS)
