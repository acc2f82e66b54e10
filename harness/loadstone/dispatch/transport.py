"""What carries a lane's requests. It knows bytes, and nothing of tensors."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from loadstone.sdk.protocol import Request
from loadstone.trial.fault import UNKNOWN, Fault


class Call:
    """One sample's request."""

    __slots__ = ("connection", "deadline", "payload", "sample", "sent", "ticket")

    def __init__(self, ticket: int, sample: Any, deadline: int) -> None:
        self.ticket = ticket
        self.sample = sample
        self.deadline = deadline
        self.sent = UNKNOWN
        self.payload = b""
        # The transport's own handle on it.
        self.connection: Any = None


OnReply: TypeAlias = Callable[[Call, int, Mapping[bytes, bytes], bytes], None]
# The flag is true when a connection that was already open closed before any byte of the reply.
OnFailure: TypeAlias = Callable[[Call, Fault, bool], None]


class Transport(Protocol):
    def send(self, call: Call, request: Request) -> None:
        """Leads to one callback, unless the call is cancelled."""

    def cancel(self, call: Call) -> None: ...

    async def warm(self, count: int, patience: float) -> None: ...

    def close(self) -> None: ...
