"""Holds one node's address and credentials, and makes untimed HTTP calls to it."""

import logging
import socket
import ssl
import string
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException
from urllib.parse import quote, urlsplit

import urllib3
from urllib3.connection import HTTPConnection

from loadstone.config.addresses import TLS_SCHEMES
from loadstone.config.network import Nodes, Secret
from loadstone.config.query import parameters
from loadstone.dispatch.credentials import follow_token
from loadstone.dispatch.redaction import SECRETS, redact
from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.protocol import JSON_HEADERS
from loadstone.sdk.units import rough_duration
from loadstone.toolkit.tls import client_context

_MAX_DOCUMENT_BYTES = 64 << 20
_CONNECT_SECONDS = 5.0
_MESSAGE_LENGTH = 400
# These hold no credential, and their words are common in error messages.
_PUBLIC_HEADERS = {"accept", "accept-encoding", "accept-language", "content-type", "host", "user-agent"}


class Endpoint:
    def __init__(self, url: str, options: Nodes) -> None:
        parts = urlsplit(url)
        secure = parts.scheme in TLS_SCHEMES
        self.url, self.prefix, self.options = url, parts.path, options
        self.host, self.port = parts.hostname or "", parts.port or (443 if secure else 80)
        tls = options.tls
        self.tls = client_context(tls.ca, tls.cert, tls.key, tls.verify) if secure else None
        self.server_name = (tls.server_name or self.host) if secure else None

        custom = {name: value.read() if isinstance(value, Secret) else value for name, value in options.headers.items()}
        for name, value in [*custom.items(), *parameters(options.request_path() or "")]:
            if name.lower() not in _PUBLIC_HEADERS:
                SECRETS.add(value, name.removesuffix("="))
        logging.getLogger("loadstone").addFilter(SECRETS)
        standard = {"Host": parts.netloc, "User-Agent": "loadstone"}
        # Replaced whole when the token changes, which is how transports notice.
        self.headers = {name.title(): value for name, value in (standard | custom).items()}
        follow_token(options, self._use_token)

    def await_open(self) -> None:
        """Waits for the port to open, for long enough if the node was started a moment ago."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while True:
            try:
                return socket.create_connection((self.host, self.port), _CONNECT_SECONDS).close()
            except (OSError, UnicodeError) as error:
                if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                    raise _unreachable(error) from error
            time.sleep(0.2)

    def refused(self, status: str) -> InputError:
        return InputError(f"it refused our credentials ({status}). Check nodes.token and nodes.headers.")

    def timed_out(self, route: str) -> RunError:
        return RunError(
            f"it did not answer in time: its reply to {route} was not complete after "
            f"{rough_duration(self.options.timeout)}. Check the address, any firewall, and nodes.timeout."
        )

    def ask(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        status, reply = self.fetch(method, path, body)
        if status == 401:
            raise self.refused("HTTP 401")
        return status, reply

    def fetch(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        """Makes one call on a connection of its own, which `nodes.timeout` bounds as a whole."""
        target = quote(self.prefix + path, string.punctuation)
        try:
            # Proxy variables and .netrc play no part, so these calls take the timed traffic's route.
            plain = socket.create_connection((self.host, self.port), min(_CONNECT_SECONDS, self.options.timeout))
        except OSError as error:
            raise _unreachable(error) from error
        try:
            with plain, _cut_after(self.options.timeout, plain):
                return self._exchange(plain, method, target, body)
        except (TimeoutError, urllib3.exceptions.TimeoutError):
            raise self.timed_out(f"{method} {target.partition('?')[0]}") from None
        except (OSError, HTTPException, urllib3.exceptions.HTTPError) as error:
            raise self._explain(error) from None

    def redact(self, text: str) -> str:
        """Makes text from the node safe to print and save. A server may echo our headers or query in an error."""
        return redact(text[: 4 * _MESSAGE_LENGTH])[:_MESSAGE_LENGTH]

    def _exchange(self, plain: socket.socket, method: str, target: str, body: bytes) -> tuple[int, bytes]:
        fields = dict(JSON_HEADERS) if body else {}
        fields |= {**self.headers, "Connection": "close"}
        headers = {name: value.encode().decode("latin-1") for name, value in fields.items()}
        plain.settimeout(self.options.timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with closing(HTTPConnection(self.host, self.port, timeout=self.options.timeout)) as connection:
            connection.sock = self.tls.wrap_socket(plain, server_hostname=self.server_name) if self.tls else plain
            # A server may answer and close before it has read the body.
            with suppress(BrokenPipeError):
                connection.request(method, target, body or None, headers, preload_content=False)
            with connection.getresponse() as reply:
                return reply.status, reply.read(_MAX_DOCUMENT_BYTES)

    def _use_token(self, token: str) -> None:
        SECRETS.add(token, "Bearer")
        self.headers = {**self.headers, "Authorization": f"Bearer {token}"}

    def _explain(self, error: Exception) -> RunError:
        if isinstance(error, ssl.SSLError | urllib3.exceptions.SSLError):
            return RunError(f"TLS failed ({error}). Check nodes.tls, and that this port speaks TLS.")
        remedy = "whether it wants a client certificate" if self.tls else "whether it needs https://"
        text = str(error).strip()
        said = f" ({self.redact(text)})" if text.isprintable() else ""
        return RunError(
            f"it did not answer in HTTP{said}. Check that it is not the gRPC port, which needs a protocol "
            f"such as --protocol kserve-grpc, and {remedy}."
        )


@contextmanager
def _cut_after(seconds: float, connection: socket.socket) -> Iterator[None]:
    """Ends the connection, and raises TimeoutError, if the block takes longer. A socket's timeout is for each read."""
    expired = threading.Event()

    def cut() -> None:
        expired.set()
        with suppress(OSError):
            handle.shutdown(socket.SHUT_RDWR)

    # A handle of our own, since TLS takes the original over.
    with connection.dup() as handle:
        timer = threading.Timer(seconds, cut)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            # A reply with no stated length would seem to have ended well.
            if expired.is_set():
                raise TimeoutError


def _unreachable(cause: BaseException) -> RunError:
    reason = getattr(cause, "strerror", None) or cause
    return RunError(f"it cannot be reached ({reason}). Check the address, and that the server is running.")
