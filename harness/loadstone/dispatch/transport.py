"""Defines what carries a node's requests. A transport knows bytes, and nothing of tensors."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from loadstone.protocols.pieces import Outbound
from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault

# How long a connection that is opened ahead of need may take.
WARM_SECONDS = 2.0

# A request as it is written: whole or, if it is large, in parts.
Payload: TypeAlias = bytes | list[bytes | memoryview]


class Call:
    """Tracks one sample's request while it is in flight."""

    __slots__ = ("connection", "deadline", "payload", "sample", "sent", "ticket")

    def __init__(self, ticket: int, sample: Arrays, deadline: int) -> None:
        self.ticket = ticket
        self.sample = sample
        self.deadline = deadline
        self.sent = UNKNOWN
        self.payload: Payload = b""
        # The transport's own handle on it.
        self.connection: Any = None

    def on_piece(self, piece: bytes) -> None:
        """Takes more of a streamed reply, on a transport that streams. Raising InputError fails the call."""


# Takes the call, and its reply's status, headers and body.
OnReply: TypeAlias = Callable[[Call, int, Mapping[bytes, bytes], bytes], None]
# The flag is true when a connection that was already open closed before any byte of the reply, or turned the call away
# unread.
OnFailure: TypeAlias = Callable[[Call, Fault, bool], None]


class Transport(Protocol):
    def send(self, call: Call, request: Outbound) -> None:
        """Sends the request. That leads to one callback, unless the call is cancelled."""

    def send_on_new_connection(self, call: Call) -> None:
        """Sends a call again, after a failure whose flag was true."""

    def cancel(self, call: Call) -> None: ...

    async def warm(self, count: int, patience: float) -> None:
        """Gets ready for `count` requests at once, waiting up to `patience` seconds for each connection."""

    def close(self) -> None: ...
