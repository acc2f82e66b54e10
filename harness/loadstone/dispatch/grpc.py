"""Makes untimed gRPC calls, whose messages are only bytes here."""

import os
import re
from typing import Any

from loadstone.config.network import Nodes
from loadstone.dispatch.endpoint import Endpoint
from loadstone.sdk.errors import InputError, RunError
from loadstone.toolkit.extras import require

require("grpc", "grpc", "hpack")
# Its own log would repeat, on the terminal, what our errors say.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc  # noqa: E402

_LARGEST_MESSAGE = 2**31 - 1
_HTTP_STATUS = {"NOT_FOUND": 404, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "INVALID_ARGUMENT": 400}


class GrpcEndpoint(Endpoint):
    def __init__(self, url: str, options: Nodes) -> None:
        # It is shown in the form that selects gRPC when it is pasted back.
        super().__init__(re.sub(r"^http", "grpc", url), options)
        if self.prefix or options.path:
            raise InputError(f"gRPC has no paths, so {url} cannot have one. Give host:port.")
        if not options.tls.verify:
            raise InputError("gRPC always verifies certificates. Remove nodes.tls.verify, and set nodes.tls.ca.")
        self._channel = self._open_channel()

    def _open_channel(self) -> Any:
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
            return grpc.insecure_channel(target, settings, compression)
        files = [path.read_bytes() if path else None for path in (tls.ca, tls.key or tls.cert, tls.cert)]
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(*files), settings, compression)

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
