"""Runs a model's instances in this process, each on a thread of its own."""

import os
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.engine.assembly import Part
from loadstone.engine.batcher import Batcher, Piece
from loadstone.engine.instance import Predict, checked_outputs, open_instance, overrides
from loadstone.engine.padding import Padding
from loadstone.machine.resources import Cpus, core_groups
from loadstone.sdk import tracing
from loadstone.sdk.errors import InputError, explain
from loadstone.sdk.model import Model, Placement, Resources
from loadstone.sdk.signature import Arrays, Signature
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import Answer, Sink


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
        """Open the instances. With `isolate_failures`, the samples of a failed batch are run again one by one.

        The caller may add tickets to `abandoned` at any time. Those that have not started then end without running.
        """
        self._abandoned = abandoned
        self._model = model
        self._padding = padding
        length = padding.length if padding else None
        self._signature = signature
        self._isolate_failures = isolate_failures
        self._feed = model.feed if overrides(model, "feed") else None
        self._batcher = Batcher(
            settings.max_batch if signature.batched else 1,
            settings.max_wait,
            model.length if overrides(model, "length") else length,
            signature.per_item if any(tensor and tensor.per_sample for tensor in signature.inputs.values()) else None,
        )
        self._threads: list[threading.Thread] = []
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

    def start(self, sink: Sink) -> None:
        self._sink = sink

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        if self._padding:
            samples = list(map(self._padding.with_mask, samples))
        self._batcher.put(first_ticket, samples)

    def flush(self) -> None:
        self._batcher.flush()

    def close(self) -> None:
        """Finish what is queued, then end the instances."""
        self._batcher.close()
        for thread in self._threads:
            thread.join()

    def _work(self, placement: Placement, cpus: Cpus | None, opened: Future[None]) -> None:
        try:
            if cpus:
                os.sched_setaffinity(0, cpus)
            predict = open_instance(self._model, self._signature, placement)
        except BaseException as error:
            opened.set_exception(error)
            return
        opened.set_result(None)
        while batch := self._batcher.take():
            # The rest of a split sample is not wanted once a part has failed. It comes first in its batch.
            _, arrays, _, _, part = batch[0]
            if self._abandoned or part:
                batch = [piece for piece in batch if self._still_wanted(piece)]
            if batch:
                self._run(predict, batch)
            # Otherwise an idle instance would keep its last inputs.
            del batch, arrays, part

    def _still_wanted(self, piece: Piece) -> bool:
        ticket, _, _, _, part = piece
        if ticket in self._abandoned:
            self._fail(piece, Fault(Status.ABANDONED, "nobody is waiting for the answer"))
            return False
        if part is None:
            return True
        assembly, _ = part
        return not assembly.failed

    def _run(self, predict: Predict, batch: list[Piece]) -> None:
        started = perf_counter_ns()
        padded_to = None
        if len(batch) == 1:
            _, arrays, items, _, _ = batch[0]
            # Copied, as a merged batch is, so that a model that works in place cannot alter the data set.
            inputs = {name: array.copy() for name, array in arrays.items()}
        elif merged := _merge(batch):
            inputs, items = merged, len(next(iter(merged.values())))
        elif self._padding and (padded_to := self._padding.common_shapes(_samples(batch))):
            inputs = self._padding.merge(_samples(batch), padded_to)
            items = len(next(iter(inputs.values())))
        else:
            for group in _by_layout(batch):
                self._run(predict, group)
            return
        fed = merged_at = perf_counter_ns()
        try:
            if self._feed:
                inputs = self._feed(inputs)
                fed = perf_counter_ns()
            outputs = checked_outputs(predict(inputs), items, self._signature)
        except BaseException as error:
            for piece in batch:
                if self._isolate_failures and len(batch) > 1:
                    self._run(predict, [piece])
                else:
                    self._fail(piece, _fault_of(error))
            return
        feed, compute = fed - started, perf_counter_ns() - fed

        answers = []
        start = 0
        for piece in batch:
            ticket, arrays, count, arrived, part = piece
            own = outputs if count == items else _rows(outputs, start, start + count)
            if padded_to and self._padding:
                own = self._padding.trim(own, arrays, padded_to)
            start += count
            answer = (ticket, own, UNKNOWN, UNKNOWN, started - arrived, feed, compute, items)
            if part is None:
                answers.append(answer)
            elif whole := self._assemble(piece, part, answer):
                answers.append(whole)
        if answers:
            self._sink.answered(answers)
        if tracing.depth:
            _trace(started, merged_at, fed, fed + compute, items)

    def _assemble(self, piece: Piece, part: Part, answer: Answer) -> Answer | None:
        assembly, number = part
        ticket, outputs, node, sent, queue, feed, compute, items = answer
        # Copied, since a model may reuse its output buffers before the other parts arrive.
        kept = {name: array.copy() for name, array in outputs.items()}
        try:
            return assembly.add(number, (ticket, kept, node, sent, queue, feed, compute, items))
        except (KeyError, ValueError) as error:
            self._fail(piece, _fault_of(error))
            return None

    def _fail(self, piece: Piece, fault: Fault) -> None:
        """End the piece's sample, unless another of its parts already has."""
        ticket, _, _, _, part = piece
        if part is not None:
            assembly, _ = part
            if not assembly.fail():
                return
        self._sink.failed(ticket, fault)


def _fault_of(error: BaseException) -> Fault:
    return Fault(Status.BAD_REQUEST if isinstance(error, InputError) else Status.MODEL_ERROR, explain(error))


def _trace(started: int, merged: int, fed: int, computed: int, items: int) -> None:
    tracing.record("post-process", computed, perf_counter_ns())
    tracing.record("batch", started, merged, items=items)
    if tracing.depth >= tracing.MODEL:
        tracing.record("predict", fed, computed)
        if fed > merged:
            tracing.record("copy in", merged, fed)


def _rows(outputs: Arrays, start: int, stop: int) -> Arrays:
    rows = {}
    for name, array in outputs.items():
        rows[name] = array[start:stop]
    return rows


def _samples(batch: list[Piece]) -> list[Arrays]:
    return [arrays for _, arrays, _, _, _ in batch]


def _merge(batch: list[Piece]) -> dict[str, NDArray[Any]] | None:
    """Join the pieces into one batch, or return None if they differ in names, types or shapes."""
    samples = _samples(batch)
    if len(set(map(len, samples))) > 1:
        return None
    try:
        merged = {name: np.concatenate([sample[name] for sample in samples], casting="no") for name in samples[0]}
        # Repeated inputs have no order of their own, and NumPy may then choose another.
        return {name: np.ascontiguousarray(array) for name, array in merged.items()}
    except (KeyError, TypeError, ValueError):
        return None


def _by_layout(batch: list[Piece]) -> list[list[Piece]]:
    groups: dict[object, list[Piece]] = {}
    for piece in batch:
        _, arrays, _, _, _ = piece
        layout = frozenset((name, array.dtype, array.shape[1:]) for name, array in arrays.items())
        groups.setdefault(layout, []).append(piece)
    return list(groups.values()) if len(groups) > 1 else [[piece] for piece in batch]
