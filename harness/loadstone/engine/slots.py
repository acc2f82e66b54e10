"""Gives a language model's requests their turns, with a thread for each of its slots."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from loadstone.sdk.errors import InputError

# LoadGen keeps a logger for each thread that calls it, and has room for 1,024.
_MOST_SLOTS = 512


def check_slots(count: object) -> None:
    if type(count) is not int or not 1 <= count <= _MOST_SLOTS:
        raise InputError(f"the model has {count!r} slots. Give it a whole number from 1 to {_MOST_SLOTS}.")


class Slots:
    def __init__(self, count: int) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        # Daemons, so that a node that is told to stop does not wait for a long reply.
        self._threads = [
            threading.Thread(target=self._work, name=f"slot-{number}", daemon=True) for number in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        """Finish what is queued, then end the threads."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
