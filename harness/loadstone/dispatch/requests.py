"""Turns samples into requests: in the timed path or, where that is allowed, as they load."""

import zlib
from typing import Any

from loadstone.config.network import Nodes
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE, Protocol, Request
from loadstone.sdk.signature import Arrays, Signature

# zlib's window for each wrapping, and its fastest level.
_WINDOWS, _LEVEL = {"gzip": 31, "deflate": 15}, 1


class Encoded(dict[str, Any]):
    """A sample with its request, and its count of items."""

    __slots__ = ("request", "size")
    request: Request
    size: int


class Encoder:
    def __init__(self, protocol: Protocol, signature: Signature, nodes: Nodes) -> None:
        self._protocol, self._batched, self._nodes = protocol, signature.batched, nodes
        self._path = nodes.request_path()
        # gRPC compresses in its channel.
        self._compression = nodes.compression if protocol.transport == "http" else None

    def __call__(self, sample: Arrays) -> Request:
        if READY_MADE in sample:
            if (request := self._protocol.ready_made(sample[READY_MADE][0])) is None:
                raise InputError(f"{self._nodes.protocol} takes no ready-made requests. Set nodes.protocol: http")
        else:
            request = self._protocol.encode(
                sample if self._batched else {name: array[0, ...] for name, array in _one_item(sample).items()}
            )
        path, headers, body = request
        if len(body) > self._nodes.max_message:
            raise InputError(f"its request of {len(body):,} bytes is over nodes.max_message")
        if self._compression:
            headers, body = (
                (*headers, ("Content-Encoding", self._compression)),
                zlib.compress(body, _LEVEL, _WINDOWS[self._compression]),
            )
        return self._path or path, headers, body

    def ahead(self, sample: Arrays) -> Arrays:
        encoded = Encoded(sample)
        encoded.request, encoded.size = self(sample), max(map(len, sample.values()))
        return encoded


def _one_item(sample: Arrays) -> Arrays:
    if any(len(array) != 1 for array in sample.values()):
        raise InputError("the server's model has no batch axis, and this sample has several items. Remove nodes.batch")
    return sample
