"""Fits any batch to a few fixed shapes, for a device that can only replay what it has recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadstone import Arrays

_WIDTH_STEP = 64
# A pass over sequences holds this many tokens, so short ones go in larger numbers than long ones.
_TOKENS_A_PASS = 16_384
_ITEMS_A_PASS = 128


@dataclass(frozen=True)
class Buckets:
    """Says what a network's batches look like."""

    # Gives a made-up batch with the inputs' types and shapes. Its sequences may have any length.
    example: Callable[[], Arrays]
    # For sequences, the most tokens. Every input and output then has the tokens as its second axis.
    longest: int | None = None


class Recording(NamedTuple):
    """Holds one shape's input buffers, and a function that runs what is in them. Its outputs last until the next."""

    inputs: Arrays
    replay: Callable[[], Arrays]


class Bucketed:
    def __init__(self, buckets: Buckets, record: Callable[[Arrays], Recording]) -> None:
        """Calls `record` with a batch of each shape, the largest first, so that the others can reuse its memory."""
        example = buckets.example()
        # For each width, the recordings by their number of items. Without sequences, the one width is 0.
        self._recordings: dict[int, dict[int, Recording]] = {}
        for width in _widths(buckets.longest):
            most = max(1, _TOKENS_A_PASS // width) if width else _ITEMS_A_PASS
            counts = [most >> halvings for halvings in range(most.bit_length())]
            self._recordings[width] = {count: record(_filler(example, count, width)) for count in counts}

    def __call__(self, batch: Arrays) -> Arrays:
        first = next(iter(batch.values()))
        tokens = None if 0 in self._recordings else first.shape[1]
        recordings = self._recordings[min(width for width in self._recordings if width >= (tokens or 0))]
        most = max(recordings)
        passes = []
        for start in range(0, len(first), most):
            count = min(most, len(first) - start)
            recording = recordings[min(items for items in recordings if items >= count)]
            for name, buffer in recording.inputs.items():
                # Further rows keep an earlier batch, whose outputs are dropped.
                buffer[:count, :tokens] = batch[name][start : start + count]
                if tokens:
                    buffer[:count, tokens:] = 0
            passes.append({name: array[:count, :tokens].copy() for name, array in recording.replay().items()})
        return {name: np.concatenate([outputs[name] for outputs in passes]) for name in passes[0]}


def _widths(longest: int | None) -> Sequence[int]:
    return [longest, *reversed(range(_WIDTH_STEP, longest, _WIDTH_STEP))] if longest else [0]


def _filler(example: Arrays, count: int, width: int) -> Arrays:
    batch = {
        name: np.ones((count, width) if width else (count, *array.shape[1:]), array.dtype)
        for name, array in example.items()
    }
    if width:
        # Without any padding a model may skip its mask, and so warm up other kernels than those that are recorded.
        for array in batch.values():
            array[:, -1] = 0
    return batch
