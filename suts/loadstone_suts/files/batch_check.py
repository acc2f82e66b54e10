"""Finds out whether a model's first axis counts independent items, by running items alone and together."""

from collections.abc import Iterator, Sequence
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
    # The model works along the axis, as along time. Otherwise only its outputs are not one row for each item.
    is_length: bool


@dataclass(frozen=True)
class Unchecked:
    reason: str


class RowsError(RunError):
    def __init__(self, evidence: str) -> None:
        super().__init__(f"{evidence}, so its first axis should not be taken for a batch. Set model.batch_axis: none")
        self.evidence = evidence


def with_rows_checked(forward: Forward) -> Forward:
    def checked(batch: Arrays) -> Arrays:
        items = len(next(iter(batch.values())))
        outputs = forward(batch)
        for name, array in outputs.items():
            if array.shape[:1] != (items,):
                raise RowsError(f"the output '{name}' has the shape {list(array.shape)} for a batch of {items}")
        return outputs

    return checked


def check_batch_axis(forward: Forward, samples: Sequence[Arrays], *, merges: bool) -> NoBatch | Unchecked | None:
    """Returns None if the axis is a batch axis. `forward` checks rows; without `merges` it gets one item at a time."""
    items = list(islice(_items(samples), _MOST_ITEMS))
    if not items:
        return Unchecked("there were no inputs to try it on")
    try:
        for item in items[:_RUN_ALONE]:
            forward(_joined(item))
    except RowsError as error:
        return NoBatch(error.evidence, is_length=False)
    except Exception:
        return _after_failing_alone(forward, samples[0])
    if not merges:
        return None
    try:
        return _compare(forward, *_pair(items))
    except RowsError as error:
        return NoBatch(error.evidence, is_length=False)
    except Exception:
        return NoBatch("two items that each run alone fail together", is_length=False)


def _items(samples: Sequence[Arrays]) -> Iterator[Arrays]:
    for sample in samples:
        for row in range(len(next(iter(sample.values())))):
            yield {name: array[row : row + 1] for name, array in sample.items()}


def _joined(*items: Arrays) -> Arrays:
    """Always copies, since a model may change its inputs."""
    return {name: np.concatenate([item[name] for item in items]) for name in items[0]}


def _after_failing_alone(forward: Forward, sample: Arrays) -> NoBatch | Unchecked:
    """Tells an axis that must be longer than one, as under a convolution, from inputs that the model cannot take."""
    longer = _joined(sample) if len(next(iter(sample.values()))) > 1 else _joined(*[sample] * 64)
    try:
        forward(longer)
    except RowsError:
        pass
    except Exception:
        return Unchecked("the model failed on the inputs that it was tried on")
    return NoBatch("the model fails where that axis has the length 1", is_length=True)


def _pair(items: Sequence[Arrays]) -> tuple[Arrays, Arrays]:
    """Picks two items that differ but can share a batch. Failing that, the second is the first in reverse."""
    for first, second in combinations(items, 2):
        if all(first[name].shape == second[name].shape for name in first) and not _agree(first, second, 0):
            return first, second
    return items[0], {name: np.flip(array) for name, array in items[0].items()}


def _compare(forward: Forward, first: Arrays, second: Arrays) -> NoBatch | Unchecked | None:
    def run(*items: Arrays) -> list[Arrays]:
        outputs = forward(_joined(*items))
        return [{name: array[row].copy() for name, array in outputs.items()} for row in range(len(items))]

    mixed = run(first, second)
    apart = [run(first, first)[0], run(second, second)[1]]
    alone = [*run(first), *run(second)]
    if all(
        _agree(mixed[row], apart[row], _SAME_KERNELS) and _agree(mixed[row], alone[row], _OTHER_KERNELS)
        for row in (0, 1)
    ):
        return None
    if not _agree(run(first, second)[0], mixed[0], _SAME_KERNELS):
        return Unchecked("the model gives other outputs each time that it runs the same inputs")
    return NoBatch("an item's outputs change when another item joins it there", is_length=True)


def _agree(ours: Arrays, theirs: Arrays, tolerance: float) -> bool:
    if ours.keys() != theirs.keys():
        return False
    for name in ours:
        one, other = np.asarray(ours[name]), np.asarray(theirs[name])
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
