"""Runs one batch on the calling thread: merges its pieces, calls the model, and gives each sample its rows."""

from collections.abc import Collection, Sequence
from operator import itemgetter
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.engine.assembly import Part
from loadstone.engine.batcher import Piece
from loadstone.engine.instance import Predict, checked_outputs, overrides
from loadstone.engine.padding import Padding, Shapes
from loadstone.sdk import tracing
from loadstone.sdk.model import Model, Resources
from loadstone.sdk.signature import Arrays, Signature
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import Answer, Sink, WholeBatch

# A smaller array is copied in less time than it takes to make a read-only view of it.
_WORTH_SHARING_BYTES = 4096
_PART = itemgetter(4)


class BatchRunner:
    def __init__(
        self,
        model: Model,
        signature: Signature,
        resources: Resources,
        *,
        isolate_failures: bool = False,
        abandoned: Collection[int] = (),
        padding: Padding | None = None,
    ) -> None:
        """With `isolate_failures`, the samples of a failed batch are run again one by one.

        The caller may add tickets to `abandoned` at any time. Those that have not started then end without running.
        """
        self._needed_outputs = tuple(signature.outputs)
        self._shares_inputs = resources.reads_only
        self._isolate_failures = isolate_failures
        self._abandoned = abandoned
        self._padding = padding
        self._feed = model.feed if overrides(model, "feed") else None

    def run_wanted(self, predict: Predict, batch: list[Piece], sink: Sink) -> None:
        # The rest of a split sample is not wanted once a part has failed. It comes first in its batch.
        if self._abandoned or _PART(batch[0]):
            batch = [piece for piece in batch if self._still_wanted(piece, sink)]
        if batch:
            self.run(predict, batch, sink)

    def run(self, predict: Predict, batch: list[Piece], sink: Sink) -> None:
        started = perf_counter_ns()
        tickets, samples, counts, arrivals, parts = zip(*batch, strict=True)
        items, padded_to = sum(counts), None
        if len(batch) == 1:
            inputs = self._own_inputs(samples[0])
        elif merged := _merge(samples):
            inputs = merged
        elif self._padding and (padded_to := self._padding.common_shapes(samples)):
            inputs = self._padding.merge(samples, padded_to)
        else:
            for group in _by_layout(batch):
                self.run(predict, group, sink)
            return
        fed = merged_at = perf_counter_ns()
        try:
            if self._feed:
                inputs = self._feed(inputs)
                fed = perf_counter_ns()
            outputs = checked_outputs(predict(inputs), items, self._needed_outputs)
        except BaseException as error:
            for piece in batch:
                if self._isolate_failures and len(batch) > 1:
                    self.run(predict, [piece], sink)
                else:
                    _fail(piece, Fault.of(error), sink)
            return
        feed, compute = fed - started, perf_counter_ns() - fed

        if parts == (None,):
            sink.answered([(tickets[0], outputs, UNKNOWN, UNKNOWN, started - arrivals[0], feed, compute, items)])
        elif counts.count(1) == len(batch) and not padded_to and not any(parts):
            sink.answered(WholeBatch(tickets, outputs, arrivals, started, feed, compute))
        else:
            answers: list[Answer] = [
                (ticket, own, UNKNOWN, UNKNOWN, started - arrived, feed, compute, items)
                for ticket, arrived, own in zip(
                    tickets, arrivals, self._rows_of_each(batch, outputs, padded_to), strict=True
                )
            ]
            if answers := _whole_answers(batch, answers, sink):
                sink.answered(answers)
        if tracing.depth:
            _trace(started, merged_at, fed, fed + compute, items)

    def _still_wanted(self, piece: Piece, sink: Sink) -> bool:
        ticket, _, _, _, part = piece
        if ticket in self._abandoned:
            _fail(piece, Fault(Status.ABANDONED, "nobody is waiting for the answer"), sink)
            return False
        if part is None:
            return True
        assembly, _ = part
        return not assembly.failed

    def _own_inputs(self, arrays: Arrays) -> dict[str, NDArray[Any]]:
        """Give a lone sample's arrays in a form through which the model cannot alter the data set."""
        inputs = {}
        for name, array in arrays.items():
            if (
                self._shares_inputs
                and array.nbytes > _WORTH_SHARING_BYTES
                and array.flags.c_contiguous
                and array.flags.aligned
            ):
                inputs[name] = view = array.view()
                view.flags.writeable = False
            else:
                inputs[name] = array.copy()
        return inputs

    def _rows_of_each(self, batch: list[Piece], outputs: Arrays, padded_to: Shapes | None) -> list[Arrays]:
        each, start = [], 0
        for _, arrays, count, _, _ in batch:
            own = {name: array[start : start + count] for name, array in outputs.items()}
            each.append(self._padding.trim(own, arrays, padded_to) if padded_to and self._padding else own)
            start += count
        return each


def _whole_answers(batch: list[Piece], answers: list[Answer], sink: Sink) -> list[Answer]:
    """Hold back the parts of split samples, and give a sample's whole answer in place of its last."""
    whole = (
        _assemble(piece, part, answer, sink) if (part := _PART(piece)) else answer
        for piece, answer in zip(batch, answers, strict=True)
    )
    return [answer for answer in whole if answer]


def _assemble(piece: Piece, part: Part, answer: Answer, sink: Sink) -> Answer | None:
    assembly, number = part
    ticket, outputs, node, sent, queue, feed, compute, items = answer
    # Copied, since a model may reuse its output buffers before the other parts arrive.
    kept = {name: array.copy() for name, array in outputs.items()}
    try:
        return assembly.add(number, (ticket, kept, node, sent, queue, feed, compute, items))
    except (KeyError, ValueError) as error:
        _fail(piece, Fault.of(error), sink)
        return None


def _fail(piece: Piece, fault: Fault, sink: Sink) -> None:
    """End the piece's sample, unless another of its parts already has."""
    ticket, _, _, _, part = piece
    if part is not None:
        assembly, _ = part
        if not assembly.fail():
            return
    sink.failed(ticket, fault)


def _trace(started: int, merged: int, fed: int, computed: int, items: int) -> None:
    tracing.record("post-process", computed, perf_counter_ns())
    tracing.record("batch", started, merged, items=items)
    if tracing.depth >= tracing.MODEL:
        tracing.record("predict", fed, computed)
        if fed > merged:
            tracing.record("copy in", merged, fed)


def _merge(samples: Sequence[Arrays]) -> dict[str, NDArray[Any]] | None:
    """Join the samples into one batch, or return None if they differ in names, types or shapes."""
    if len(set(map(len, samples))) > 1:
        return None
    try:
        merged = {name: np.concatenate(list(map(itemgetter(name), samples)), casting="no") for name in samples[0]}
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
