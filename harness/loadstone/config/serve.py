"""Defines the `serve` section."""

from pydantic import Field

from loadstone.config.network import Secret
from loadstone.sdk.options import InputFile, Options
from loadstone.sdk.units import ByteCount, Count, PositiveDuration


class ServerTls(Options):
    cert: InputFile
    """The node's certificate. Setting it turns TLS on."""
    key: InputFile | None = None
    """Its private key, unless the same file holds it."""
    ca: InputFile | None = None
    """Require a client certificate signed by one of these."""


class Serve(Options):
    host: str = Field("127.0.0.1", min_length=1)
    """The address that a node listens on."""
    port: int = Field(8000, ge=0, le=65535)
    """Its port. 0 takes a free one."""
    name: str | None = Field(None, min_length=1, max_length=200)
    """The node's name in results. Without it, the host's name and the port."""
    model: str | None = Field(None, min_length=1, max_length=200)
    """The model's name in KServe or OpenAI routes. Without it, the model's kind, or a language model's own name."""
    token: Secret | None = None
    """A bearer token that clients must send, as `{env: NAME}` or `{file: PATH}`."""
    tls: ServerTls | None = None
    queue_limit: Count = 1024
    """Requests queued or running. Further ones get 503 at once."""
    max_body: ByteCount = 64 << 20
    """The largest request body, before and after decompression."""
    max_buffered: ByteCount = 512 << 20
    """The total held for uploads, queued requests and unread replies. Past it, requests wait."""
    max_connections: Count = 4096
    """Open connections. Further ones get 503 and are closed."""
    request_timeout: PositiveDuration = 30.0
    """How long a request may take to arrive, and a TLS handshake to finish."""
    idle_timeout: PositiveDuration = 120.0
    """How long a connection may stay silent, or leave its replies unread."""
    drain_timeout: PositiveDuration = 30.0
    """How long accepted requests get to finish after SIGTERM."""
