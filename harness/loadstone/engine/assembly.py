"""Puts a split sample's answers back together."""

import threading
from typing import TypeAlias

import numpy as np

from loadstone.trial.target import Answer


class Assembly:
    def __init__(self, parts: int) -> None:
        self._answers: dict[int, Answer] = {}
        self._parts = parts
        self.failed = False
        self._lock = threading.Lock()

    def add(self, number: int, answer: Answer) -> Answer | None:
        """The whole sample's answer, once this is its last part. Its compute spans all the parts'."""
        with self._lock:
            self._answers[number] = answer
            if len(self._answers) < self._parts:
                return None
        outputs = [self._answers[part][1] for part in range(self._parts)]
        whole = {name: np.concatenate([part[name] for part in outputs]) for name in outputs[0]}
        queue, feed = min(part[4:6] for part in self._answers.values())
        end = max(sum(part[4:7]) for part in self._answers.values())
        return (answer[0], whole, *answer[2:4], queue, feed, end - queue - feed, self._answers[0][7])

    def fail(self) -> bool:
        """True for the first failure only, so that the sample ends once."""
        with self._lock:
            first, self.failed = not self.failed, True
            return first


Part: TypeAlias = tuple[Assembly, int]
