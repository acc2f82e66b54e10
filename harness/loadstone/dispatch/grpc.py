"""Makes untimed and timed gRPC calls, whose messages are only bytes here."""

import asyncio
import os
import re
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from loadstone.config.network import Nodes
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.transport import Call, OnFailure, OnReply
from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.protocol import Request
from loadstone.sdk.units import rough_duration
from loadstone.toolkit.extras import require
from loadstone.trial.fault import Fault, Status

require("grpc", "grpc")
# Its own log would repeat, on the terminal, what our errors say.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc  # noqa: E402

_LARGEST_MESSAGE = 2**31 - 1
_HTTP_STATUS = {"NOT_FOUND": 404, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "INVALID_ARGUMENT": 400}
# gRPC has one code for a lost connection and for a busy server, so only its own words tell them apart.
_CONNECTION_FAULTS = (
    "failed to connect",
    "socket closed",
    "connection reset",
    "connection refused",
    "end of tcp",
    "goaway",
    "broken pipe",
)
_NO_HEADERS: dict[bytes, bytes] = {}


class GrpcEndpoint(Endpoint):
    def __init__(self, url: str, options: Nodes) -> None:
        # It is shown in the form that selects gRPC when it is pasted back.
        super().__init__(re.sub(r"^http", "grpc", url), options)
        if self.prefix or options.path:
            raise InputError(f"gRPC has no paths, so {url} cannot have one. Give host:port.")
        if not options.tls.verify:
            raise InputError("gRPC always verifies certificates. Remove nodes.tls.verify, and set nodes.tls.ca.")
        self._channel = self.open_channel(grpc)

    def open_channel(self, library: Any) -> Any:
        """Opens a channel with `library`, which is `grpc` or `grpc.aio`."""
        tls, most_bytes = self.options.tls, min(self.options.max_message, _LARGEST_MESSAGE)
        settings: list[tuple[str, int | str]] = [
            ("grpc.max_send_message_length", most_bytes),
            ("grpc.max_receive_message_length", most_bytes),
            # Proxy variables are ignored, as over HTTP.
            ("grpc.enable_http_proxy", 0),
            # A hidden retry would hide a failure.
            ("grpc.enable_retries", 0),
            ("grpc.max_reconnect_backoff_ms", 1000),
        ]
        if tls.server_name:
            settings.append(("grpc.ssl_target_name_override", tls.server_name))
        # An ingress routes by this, as it does by Host over HTTP.
        if "host" in map(str.lower, self.options.headers):
            settings.append(("grpc.default_authority", self.headers["Host"]))
        target = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        compression = grpc.Compression[self.options.compression.title()] if self.options.compression else None
        if not self.tls:
            return library.insecure_channel(target, settings, compression)
        files = [path.read_bytes() if path else None for path in (tls.ca, tls.key or tls.cert, tls.cert)]
        return library.secure_channel(target, grpc.ssl_channel_credentials(*files), settings, compression)

    def metadata(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name.lower(), value) for name, value in self.headers.items() if name not in ("Host", "User-Agent")
        )

    def await_open(self) -> None:
        super().await_open()
        try:
            grpc.channel_ready_future(self._channel).result(timeout=min(3.0, self.options.timeout))
        except grpc.FutureTimeoutError:
            to_check = "nodes.tls" if self.tls else "whether it needs https://"
            raise RunError(
                f"the port is open, but does not answer in gRPC. It may be the HTTP port: gRPC is usually on "
                f"8001 for Triton and 8500 for TF Serving. Or check {to_check}."
            ) from None

    def ask(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        try:
            return 200, self._channel.unary_unary(path)(body, timeout=self.options.timeout, metadata=self.metadata())
        except grpc.RpcError as error:
            if (code := error.code().name) == "UNAUTHENTICATED":
                raise self.refused(code) from None
            if code == "DEADLINE_EXCEEDED":
                raise self.timed_out(path) from None
            return _HTTP_STATUS.get(code, 500), self.redact(error.details() or "").encode()


class GrpcTransport:
    """Sends each request as a stream on one channel. Use it only on its event loop."""

    def __init__(self, endpoint: GrpcEndpoint, on_reply: OnReply, on_failure: OnFailure) -> None:
        self._endpoint = endpoint
        self._on_reply, self._on_failure = on_reply, on_failure
        self._channel: Any = None
        self._methods: dict[str, Callable[..., Any]] = {}
        self._headers: object = None
        self._timeout = endpoint.options.timeout

    def send(self, call: Call, request: Request) -> None:
        path, metadata, body = request
        if (method := self._methods.get(path)) is None:
            method = self._methods[path] = self._channel.unary_unary(path)
        if self._headers is not self._endpoint.headers:
            self._headers, self._metadata = self._endpoint.headers, self._endpoint.metadata()
        call.sent = perf_counter_ns()
        # With the deadline, a server can stop work that nobody waits for any more.
        reply = method(body, timeout=self._timeout, metadata=(self._metadata + metadata) or None)
        call.connection = task = asyncio.ensure_future(reply)
        task.add_done_callback(lambda task: self._end(call, task))

    def cancel(self, call: Call) -> None:
        task, call.connection = call.connection, None
        task.cancel()

    async def warm(self, count: int, patience: float) -> None:
        self._channel = self._channel or self._endpoint.open_channel(grpc.aio)
        # If it fails here, it will fail a request later, and be reported then.
        await asyncio.gather(asyncio.wait_for(self._channel.channel_ready(), patience), return_exceptions=True)

    def close(self) -> None:
        self._channel = None
        self._methods.clear()

    def _end(self, call: Call, task: "asyncio.Future[bytes]") -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if call.connection is None:
            return
        if error is None:
            self._on_reply(call, 200, _NO_HEADERS, task.result())
            return
        if perf_counter_ns() >= call.deadline:
            self._on_failure(call, Fault(Status.TIMEOUT, f"no reply within {rough_duration(self._timeout)}"), False)
            return
        if isinstance(error, grpc.aio.AioRpcError):
            code, details = error.code().name, error.details() or ""
        else:
            code, details = "CANCELLED", repr(error)
        self._on_failure(call, Fault(_cause(code, details.lower()), f"gRPC {code}: {details}", code=code), False)


def _cause(code: str, details: str) -> Status:
    if code == "UNAVAILABLE":
        return Status.CONNECTION if any(fault in details for fault in _CONNECTION_FAULTS) else Status.OVERLOADED
    if code == "RESOURCE_EXHAUSTED":
        return Status.BAD_REQUEST if "larger than max" in details else Status.OVERLOADED
    return Status.TIMEOUT if code == "DEADLINE_EXCEEDED" else Status.HTTP_ERROR
