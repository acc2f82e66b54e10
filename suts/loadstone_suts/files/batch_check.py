"""Finds out whether a model's first axis counts independent items, by running items alone and together."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from loadstone import Arrays, RunError
from loadstone_suts.runtimes.network import Forward

_MOST_ITEMS = 16
_RUN_ALONE = 4
# As shares of an output's largest value. Batches of one shape run the same kernels, so only the order of sums differs.
_SAME_KERNELS = 1e-5
# Other shapes may run other kernels, in as few bits as bfloat16 has.
_OTHER_KERNELS = 5e-2


@dataclass(frozen=True)
class NoBatch:
    evidence: str
    # Whether the model works along the axis, as along time. None if that could not be told.
    is_length: bool | None = None


@dataclass(frozen=True)
class Unchecked:
    reason: str


def with_rows_checked(forward: Forward) -> Forward:
    def checked(batch: Arrays) -> Arrays:
        items = len(next(iter(batch.values())))
        outputs = forward(batch)
        for name, array in outputs.items():
            if array.shape[:1] != (items,):
                raise RunError(
                    f"{_wrong_rows(name, array.shape, items)}, so its first axis should not be taken for a batch. "
                    "Set model.batch_axis: none"
                )
        return outputs

    return checked


def runs(forward: Forward, batch: Arrays) -> bool:
    try:
        forward(deepcopy(batch))
    except Exception:
        return False
    return True


class BatchCheck:
    def __init__(self, forward: Forward, *, least: int, merges: bool) -> None:
        """A batch must hold `least` items. Without `merges`, the model is never given two."""
        self._forward, self._least, self._merges = forward, least, merges
        # For each output that lacked a row for each item, what was seen.
        self._rowless: dict[str, str] = {}

    def find(self, samples: Sequence[Arrays]) -> NoBatch | Unchecked | None:
        """Returns None if the axis is a batch axis."""
        items = list(islice(_items(samples), _MOST_ITEMS))
        if not items:
            return Unchecked("there were no inputs to try it on")
        if not all(self._run(item) for item in items[:_RUN_ALONE]):
            # The axis may have to be longer, as under a convolution.
            several = len(next(iter(samples[0].values()))) > 1
            if not self._run(items[0]) and runs(self._forward, samples[0] if several else _joined(*[samples[0]] * 64)):
                return NoBatch("the model fails where that axis has the length 1", is_length=True)
            return Unchecked("the model failed on the inputs that it was tried on")
        finding = self._compare(*_pair(items)) if self._merges else None
        if self._rowless and not isinstance(finding, NoBatch):
            return NoBatch(next(iter(self._rowless.values())))
        return finding

    def _run(self, *items: Arrays) -> list[Arrays]:
        """Runs the items as one batch, and returns each one's row of the outputs, or nothing if the model fails."""
        filled = [*items, *[items[-1]] * (self._least - len(items))]
        try:
            outputs = self._forward(_joined(*filled))
        except Exception:
            return []
        for name, array in outputs.items():
            if array.shape[:1] != (len(filled),):
                self._rowless.setdefault(name, _wrong_rows(name, array.shape, len(filled)))
        with_rows = self._with_rows(outputs)
        return [{name: array[row : row + 1].copy() for name, array in with_rows.items()} for row in range(len(items))]

    def _compare(self, first: Arrays, second: Arrays) -> NoBatch | Unchecked | None:
        alone = [*self._run(first), *self._run(second)]
        mixed = self._run(first, second)
        apart = [*self._run(first, first)[:1], *self._run(second, second)[1:]]
        if len(alone) < 2:
            return Unchecked("the model failed on the inputs that it was tried on")
        if len(mixed) + len(apart) < 4:
            return NoBatch("two items that each run alone fail together", is_length=False)

        def agree(ours: Sequence[Arrays], tolerance: float) -> bool:
            return len(ours) == 2 and all(
                _agree(self._with_rows(ours[row]), self._with_rows(mixed[row]), tolerance) for row in (0, 1)
            )

        if agree(apart, _SAME_KERNELS) and agree(alone, _OTHER_KERNELS):
            if self._rowless and self._with_rows(mixed[0]):
                return NoBatch(next(iter(self._rowless.values())), is_length=False)
            return None
        if not agree(self._run(first, second), _SAME_KERNELS):
            return Unchecked("the model gives other outputs each time that it runs the same inputs")
        return NoBatch("an item's outputs change when another item joins it there", is_length=True)

    def _with_rows(self, outputs: Arrays) -> Arrays:
        return {name: array for name, array in outputs.items() if name not in self._rowless}


def _wrong_rows(name: str, shape: tuple[int, ...], items: int) -> str:
    return f"the output '{name}' has the shape {list(shape)} for a batch of {items}"


def _items(samples: Sequence[Arrays]) -> Iterator[Arrays]:
    for sample in samples:
        for row in range(len(next(iter(sample.values())))):
            yield {name: array[row : row + 1] for name, array in sample.items()}


def _joined(*items: Arrays) -> Arrays:
    """Always copies, since a model may change its inputs."""
    return {name: np.concatenate([item[name] for item in items]) for name in items[0]}


def _pair(items: Sequence[Arrays]) -> tuple[Arrays, Arrays]:
    """Picks two items that differ but can share a batch. Failing that, the second is the first in reverse."""
    for first, second in combinations(items, 2):
        if all(first[name].shape == second[name].shape for name in first) and not _agree(first, second, 0):
            return first, second
    return items[0], {name: np.flip(array) for name, array in items[0].items()}


def _agree(ours: Arrays, theirs: Arrays, tolerance: float) -> bool:
    if ours.keys() != theirs.keys():
        return False
    for name in ours:
        one, other = ours[name], theirs[name]
        if one.shape != other.shape:
            return False
        if one.dtype.kind == "f":
            scale = float(np.abs(one[np.isfinite(one)]).max(initial=0))
            if not np.allclose(one, other, rtol=0, atol=tolerance * scale, equal_nan=True):
                return False
        # Rounding may flip a few of many ids, as in a segmentation.
        elif np.count_nonzero(one != other) > tolerance * one.size:
            return False
    return True
