"""Reuses the memory of large bodies. Fresh memory costs more to touch than a body does to read."""

import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64
# Sizes are rounded up to this, so that bodies of nearly one size can take each other's place.
_STEP = 64 << 10


class BodyMemory:
    def __init__(self, most_spare_bytes: int) -> None:
        self._most_spare_bytes = most_spare_bytes
        self._spare: deque[NDArray[np.uint8]] = deque()

    def take(self, size: int, aligned_at: int) -> memoryview:
        """Give memory whose byte `aligned_at` is aligned. It is used again once nothing refers to any part of it."""
        capacity = -(-(size + _ALIGNMENT) // _STEP) * _STEP
        block = self._spare.pop() if self._spare else None
        if block is None or len(block) != capacity:
            block = np.empty(capacity, np.uint8)
        start = -(block.ctypes.data + aligned_at) % _ALIGNMENT
        # Through a memoryview, so that every array that is made from this keeps it alive, and not only the block.
        lent = np.frombuffer(block.data, np.uint8, size, start)
        weakref.finalize(lent, self._give_back, block)
        return lent.data

    def _give_back(self, block: NDArray[np.uint8]) -> None:
        if sum(map(len, list(self._spare))) + len(block) <= self._most_spare_bytes:
            self._spare.append(block)
