"""Says how a sample ended and, if it failed, why."""

from dataclasses import dataclass
from enum import IntEnum

from loadstone.sdk.errors import InputError, explain

UNKNOWN = -1


class Status(IntEnum):
    """How a sample ended. The numbers are stored in `queries.npz`."""

    OK = 0
    ABANDONED = 1
    TIMEOUT = 2
    MODEL_ERROR = 3
    BAD_REPLY = 4
    CONNECTION = 5
    HTTP_ERROR = 6
    OVERLOADED = 7
    BAD_REQUEST = 8

    @property
    def cause(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Fault:
    """Why a sample failed. It is made where the failure is seen, so that nothing has to read the message."""

    status: Status
    message: str
    node: int = UNKNOWN
    # The server's own word for it, if it gave one: an HTTP status such as "404", or a gRPC code such as "NOT_FOUND".
    code: str | None = None

    @classmethod
    def of(cls, error: BaseException, otherwise: Status = Status.MODEL_ERROR) -> "Fault":
        """An InputError blames the request."""
        return cls(Status.BAD_REQUEST if isinstance(error, InputError) else otherwise, explain(error))

    @property
    def kind(self) -> tuple[Status, int]:
        """Of the faults of one kind, only the first is reported."""
        return self.status, self.node

    def __str__(self) -> str:
        return f"{self.status.cause}: {self.message.rstrip('.')}"
