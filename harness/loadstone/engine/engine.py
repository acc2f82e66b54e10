"""Runs a model's instances in this process: each on a thread of its own, or a lone one on its caller's."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from time import perf_counter_ns
from typing import TypeAlias

from loadstone.engine.batch_runner import BatchRunner
from loadstone.engine.batcher import Batcher
from loadstone.engine.instance import Predict, open_instance, overrides
from loadstone.engine.padding import Padding
from loadstone.machine.resources import Cpus, core_groups
from loadstone.sdk.model import Model, Placement, Resources
from loadstone.sdk.signature import Arrays, Signature
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.target import Sink

# Runs one sample at once, and tells the sink under the ticket. Gives False, and does nothing, if it needs the queue.
RunAlone: TypeAlias = Callable[[int, Arrays, Sink], bool]


class Engine:
    def __init__(
        self,
        model: Model,
        signature: Signature,
        resources: Resources,
        settings: EngineSettings,
        *,
        isolate_failures: bool = False,
        abandoned: Collection[int] = (),
        padding: Padding | None = None,
    ) -> None:
        """Open the instances. `BatchRunner` explains the options."""
        self._model, self._signature, self._padding = model, signature, padding
        self._runner = BatchRunner(
            model, signature, resources, isolate_failures=isolate_failures, abandoned=abandoned, padding=padding
        )
        length = padding.length if padding else None
        self._max_batch = settings.max_batch if signature.batched else 1
        has_per_sample = any(tensor and tensor.per_sample for tensor in signature.inputs.values())
        self._per_item = signature.per_item if has_per_sample else None
        self._batcher = Batcher(
            self._max_batch, settings.max_wait, model.length if overrides(model, "length") else length, self._per_item
        )
        self._borrowers: SimpleQueue[Callable[[RunAlone], None]] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._open_instances(resources, settings)

    def start(self, sink: Sink) -> None:
        self._sink = sink

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        if self._padding:
            samples = list(map(self._padding.with_mask, samples))
        self._batcher.put(first_ticket, samples)

    def lend(self, borrower: Callable[[RunAlone], None]) -> None:
        """Call this on the thread of the next idle instance, which takes no batch until it returns."""
        self._borrowers.put(borrower)
        self._batcher.wake()

    def flush(self) -> None:
        self._batcher.flush()

    def close(self) -> None:
        """Finish what is queued, then end the instances."""
        self._batcher.close()
        for thread in self._threads:
            thread.join()

    def _open_instances(self, resources: Resources, settings: EngineSettings) -> None:
        pinned = resources.parallel and resources.devices == ("cpu",) and settings.instances > 1
        groups = core_groups(settings.instances) if pinned else None
        for number in range(settings.instances):
            device = resources.devices[number % len(resources.devices)]
            opened: Future[None] = Future()
            placement = Placement(device, settings.threads, settings.instances)
            arguments = placement, groups[number] if groups else None, opened
            thread = threading.Thread(target=self._work, args=arguments, name=f"instance-{number}", daemon=True)
            self._threads.append(thread)
            thread.start()
            opened.result()

    def _work(self, placement: Placement, cpus: Cpus | None, opened: Future[None]) -> None:
        try:
            if cpus:
                os.sched_setaffinity(0, cpus)
            predict = open_instance(self._model, self._signature, placement)
        except BaseException as error:
            opened.set_exception(error)
            return
        opened.set_result(None)
        while (batch := self._batcher.take()) != []:
            if batch is None:
                self._borrowers.get()(partial(self._run_alone, predict))
            else:
                self._runner.run_wanted(predict, batch, self._sink)
            # Otherwise an idle instance would keep its last inputs.
            del batch

    def _run_alone(self, predict: Predict, ticket: int, sample: Arrays, sink: Sink) -> bool:
        arrived = perf_counter_ns()
        if self._padding:
            sample = self._padding.with_mask(sample)
        if self._per_item:
            sample = self._per_item(sample)
        items = len(next(iter(sample.values())))
        if items > self._max_batch > 0:
            return False
        self._runner.run(predict, [(ticket, sample, items, arrived, None)], sink)
        return True


class InlineEngine(Engine):
    """Answers within `submit`. The thread that makes it must be the only one that submits."""

    _predict: Predict
    _running = False

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        if self._running:
            # A closed loop submits as it hears an answer, and running that now would nest without end.
            super().submit(first_ticket, samples)
            return
        self._running = True
        if len(samples) != 1 or not self._run_alone(self._predict, first_ticket, samples[0], self._sink):
            super().submit(first_ticket, samples)
        while batch := self._batcher.take_waiting():
            self._runner.run_wanted(self._predict, batch, self._sink)
        self._running = False

    def _open_instances(self, resources: Resources, settings: EngineSettings) -> None:
        placement = Placement(resources.devices[0], settings.threads, instances=1)
        self._predict = open_instance(self._model, self._signature, placement)
