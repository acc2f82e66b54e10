"""Turns samples into requests: in the timed path or, where that is allowed, as they load."""

import zlib
from typing import Any

from numpy.typing import NDArray

from loadstone.config.network import Nodes
from loadstone.protocols.kserve_http import KServeHttp
from loadstone.protocols.pieces import Outbound
from loadstone.protocols.plain_http import PlainHttp
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE, Protocol, Request
from loadstone.sdk.signature import Arrays

# The `wbits` with which zlib writes each wrapping.
WINDOW_BITS = {"gzip": 31, "deflate": 15}
FASTEST_LEVEL = 1


class Encoded(dict[str, NDArray[Any]]):
    """Holds a sample together with its request, and its count of items."""

    __slots__ = ("request", "size")
    request: Outbound
    size: int


class Encoder:
    def __init__(self, protocol: Protocol, options: Nodes, *, item_axis: bool) -> None:
        """With `item_axis`, arrays travel with the first axis that counts items."""
        self._protocol, self.item_axis, self._options = protocol, item_axis, options
        # That protocol fills `nodes.path` in itself, and may send a ready-made body in another form.
        self._is_plain_http = isinstance(protocol, PlainHttp)
        self._path = None if self._is_plain_http else options.request_path()
        # gRPC would send both values of a header that the config and the protocol give.
        self._given_metadata = {name.lower() for name in options.headers} if protocol.transport == "grpc" else set()
        # gRPC compresses each message, in its own way.
        self._compression = options.compression if protocol.transport == "http" else None

    def __call__(self, sample: Arrays) -> Request:
        if READY_MADE in sample and not self._is_plain_http:
            if (request := self._protocol.ready_made(sample[READY_MADE][0])) is None:
                raise InputError(f"{self._options.protocol} takes no ready-made requests. Set nodes.protocol: http")
        elif self.item_axis or READY_MADE in sample:
            request = self._protocol.encode(sample)
        else:
            request = self._protocol.encode(_without_batch_axis(sample))
        return self.finish(request)

    def for_sending(self, sample: Arrays) -> Outbound:
        """Gives the same request with as little copying as the protocol allows."""
        protocol = self._protocol
        if not isinstance(protocol, KServeHttp) or self._compression or READY_MADE in sample:
            return self(sample)
        path, headers, body = protocol.encode_in_place(sample if self.item_axis else _without_batch_axis(sample))
        self._check_size(len(body))
        return self._path or path, headers, body

    def finish(self, request: Request) -> Request:
        """Applies the options that hold under every protocol."""
        path, headers, body = request
        self._check_size(len(body))
        if self._given_metadata:
            headers = tuple(header for header in headers if header[0].lower() not in self._given_metadata)
        if self._compression and body:
            headers = (*headers, ("Content-Encoding", self._compression))
            body = zlib.compress(body, FASTEST_LEVEL, WINDOW_BITS[self._compression])
        return self._path or path, headers, body

    def ahead(self, sample: Arrays) -> Arrays:
        """Makes the sample's request now, so that the timed path need not."""
        encoded = Encoded(sample)
        encoded.request, encoded.size = self.for_sending(sample), max(map(len, sample.values()))
        return encoded

    def _check_size(self, size: int) -> None:
        if size > self._options.max_message:
            raise InputError(f"its request of {size:,} bytes is over nodes.max_message")


def _without_batch_axis(sample: Arrays) -> Arrays:
    if any(len(array) != 1 for array in sample.values()):
        raise InputError("the server's model has no batch axis, and this sample has several items. Remove nodes.batch")
    return {name: array[0, ...] for name, array in sample.items()}
