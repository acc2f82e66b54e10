"""Hands requests from the slots' threads to the one that runs the network, and their tokens back."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue

from loadstone import GenerationRequest


@dataclass(eq=False)
class Stream:
    request: GenerationRequest
    # Each token, and then None or the error that ended it.
    tokens: SimpleQueue[int | BaseException | None] = field(default_factory=SimpleQueue)
    generated: int = 0
    over: bool = False

    def end(self, error: BaseException | None = None) -> None:
        self.over = True
        self.tokens.put(error)


class Streams:
    def __init__(self, work: Callable[[SimpleQueue[Stream]], None]) -> None:
        """`work` takes streams from the queue for ever, and ends each."""
        self._waiting: SimpleQueue[Stream] = SimpleQueue()
        threading.Thread(target=work, args=(self._waiting,), name="network", daemon=True).start()

    def generate(self, request: GenerationRequest) -> Iterator[int]:
        self._waiting.put(stream := Stream(request))
        try:
            while (token := stream.tokens.get()) is not None:
                if isinstance(token, BaseException):
                    raise token
                yield token
        finally:
            stream.over = True
