"""Puts a split sample's answers back together."""

import threading
from typing import TypeAlias

import numpy as np

from loadstone.trial.target import Answer


class Assembly:
    """Collects the answers to the parts of one sample, from any thread."""

    def __init__(self, parts: int) -> None:
        self._answers: dict[int, Answer] = {}
        self._parts = parts
        self.failed = False
        self._lock = threading.Lock()

    def add(self, number: int, answer: Answer) -> Answer | None:
        """Return the whole sample's answer if this is its last part. Its compute time spans all the parts."""
        with self._lock:
            self._answers[number] = answer
            if len(self._answers) < self._parts:
                return None
        outputs, starts, ends, batches = [], [], [], []
        for part in range(self._parts):
            _, arrays, _, _, queue, feed, compute, batch = self._answers[part]
            outputs.append(arrays)
            starts.append((queue, feed))
            ends.append(queue + feed + compute)
            batches.append(batch)
        whole = {name: np.concatenate([arrays[name] for arrays in outputs]) for name in outputs[0]}
        ticket, _, node, sent, _, _, _, _ = answer
        queue, feed = min(starts)
        return ticket, whole, node, sent, queue, feed, max(ends) - queue - feed, batches[0]

    def fail(self) -> bool:
        """Mark the sample as failed, and return True only the first time, so that it ends once."""
        with self._lock:
            first, self.failed = not self.failed, True
            return first


# The assembly of a split sample, and this part's number in it.
Part: TypeAlias = tuple[Assembly, int]
