"""Defines what a protocol plugin (a QDL) implements."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import ClassVar, Literal, TypeAlias

from pydantic import Field

from loadstone.sdk.options import Options
from loadstone.sdk.signature import Arrays, Signature

# A path, the headers as pairs, and the body. It is sent over HTTP or, over gRPC, as a call of that method.
Request: TypeAlias = tuple[str, tuple[tuple[str, str], ...], bytes]
# A sample that is a ready-made request has one array, of this name, which holds its bytes.
READY_MADE = "$request"
# If those bytes are a file other than JSON, a second array, of this name, holds the file's name.
READY_MADE_FILE = "$file"
JSON_HEADERS = (("Content-Type", "application/json"),)


class Ask(typing.Protocol):
    def __call__(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        """Makes an untimed call to the node. Gives the HTTP status, or the nearest to a gRPC one, and the body."""


class Expect(Options):
    status: list[int] | int = 200
    """For `http`: the status, or statuses, of a success."""
    key: str | None = None
    """For `http`: a path that a successful reply's JSON must hold, such as `result.label` or `scores[0]`."""


class ServerOptions(Options):
    """Holds the keys of the `nodes` section that are accepted under every protocol.

    Add none here. A protocol declares a key of its own in a subclass, as its `Options`.
    """

    model: str | None = None
    """The model's name on the server; for Vertex, the endpoint's. Loadstone's own nodes supply it."""
    version: str | None = None
    """The model's version or, for TF Serving, a label."""
    signature: str = "serving_default"
    """TF Serving's signature."""
    outputs: list[str] = Field(default_factory=list)
    """Ask for only these outputs."""
    binary: bool | None = None
    """Whether KServe sends tensors as raw bytes. Without it, over gRPC and where the server is known to take them."""
    layout: Literal["rows", "named-rows", "columns"] = "rows"
    """For TF Serving's REST and Vertex: `rows`, `named-rows` (objects even for a lone input) or `columns`."""
    raw_predict: bool = False
    """Use Vertex's raw predict, with KServe v2 JSON or ready-made bodies."""
    expect: Expect = Expect()


class Protocol(ABC):
    """Turns samples into one node's requests, and its replies into outputs.

    Override `encode` and `decode`; everything else is optional.
    """

    # The keys that it takes under `nodes`. For keys of its own, write `class Options(loadstone.ServerOptions):`.
    Options: ClassVar[type[ServerOptions]] = ServerOptions
    transport: ClassVar[Literal["http", "grpc"]] = "http"
    # False if `decode` gives no tensors, and so has to judge each reply itself.
    tensors: ClassVar[bool] = True
    # The HTTP statuses of a success.
    statuses: Collection[int] = (200,)
    http_method: str = "POST"
    # True if images and sound should go as their files, though the signature does not show an input of strings.
    takes_files: bool = False

    def __init__(self, options: ServerOptions) -> None:
        self.options = options

    def ready(self, ask: Ask) -> bool:
        """Says whether the node is ready, and is asked until it is. Raise InputError if it never will be."""
        return True

    def name(self, ask: Ask) -> str | None:
        """Gives the name that the node calls itself, if it has one."""
        return None

    def signature(self, ask: Ask, described: Signature) -> Signature:
        """Gives what samples are bound to and replies are checked against. `described` is the model's, or empty."""
        return described

    def statistics(self, ask: Ask) -> tuple[int, ...] | None:
        """Gives the server's totals: requests, and nanoseconds of queueing and of compute.

        Cache hits may follow, and after them the items that the model ran and the batches that it ran them in.
        """
        return None

    def ready_made(self, body: bytes) -> Request | None:
        """Makes a request of a body from the `requests` data set. Gives None if this protocol takes none."""
        return None

    @abstractmethod
    def encode(self, sample: Arrays) -> Request:
        """Gives the path, headers and body of the sample's request."""

    @abstractmethod
    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        """Reads a successful reply, whose header names are lower case. Raising marks it as a bad reply."""
