"""What a protocol plugin (a QDL) implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeAlias

from loadstone.plugins.signature import Arrays, Signature

# A path, the headers as pairs, and the body. It is sent as a POST.
Request: TypeAlias = tuple[str, tuple[tuple[str, str], ...], bytes]
# Takes a method and a path, makes an untimed call to the node, and gives the status and the body.
Ask: TypeAlias = Callable[[str, str], tuple[int, bytes]]


class Protocol(ABC):
    """One instance talks to one node. Override `encode` and `decode`; everything else is optional."""

    def __init__(self, model: str | None) -> None:
        self.model = model

    def ready(self, ask: Ask) -> bool:
        """Asked until it is true. Raise InputError if the node will never be ready."""
        return True

    def name(self, ask: Ask) -> str | None:
        return None

    def signature(self, ask: Ask, described: Signature) -> Signature:
        """What samples are bound to and replies are checked against. `described` is the model's own, or empty."""
        return described

    @abstractmethod
    def encode(self, sample: Arrays) -> Request: ...

    @abstractmethod
    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        """The outputs in a 200 reply, whose header names are lower case. Raising marks it as a bad reply."""
