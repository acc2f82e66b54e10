"""One node's address and credentials, and untimed calls to it."""

import re
import socket
import ssl
import time
from urllib.parse import urlsplit

import urllib3

from loadstone.config.network import Nodes, Secret
from loadstone.dispatch.credentials import follow_token
from loadstone.errors import InputError, RunError
from loadstone.plugins.protocol import JSON_HEADERS
from loadstone.tls import client_context

_MAX_DOCUMENT_BYTES = 64 << 20
_CONNECT_SECONDS = 5.0


class Endpoint:
    def __init__(self, url: str, nodes: Nodes) -> None:
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        self.url, self.prefix, self.nodes = url, parts.path, nodes
        self.host, self.port = parts.hostname or "", parts.port or (443 if secure else 80)
        self.tls = client_context(nodes.tls) if secure else None
        self.server_name = (nodes.tls.server_name or self.host) if secure else None

        custom = {name: value.read() if isinstance(value, Secret) else value for name, value in nodes.headers.items()}
        self._secrets = {word for value in custom.values() for word in value.split() if len(word) > 6}
        standard = {"Host": parts.netloc, "User-Agent": "loadstone"}
        # Replaced whole when the token changes, which is how transports notice.
        self.headers = {name.title(): value for name, value in (standard | custom).items()}
        follow_token(nodes, self._use_token)
        # urllib3's pools know nothing of proxy variables or .netrc, so these calls take the timed traffic's route.
        self._timeout = urllib3.Timeout(connect=min(5.0, nodes.timeout), read=nodes.timeout)
        self._pool = (
            urllib3.HTTPSConnectionPool(
                self.host,
                self.port,
                ssl_context=self.tls,
                server_hostname=self.server_name,
                cert_reqs=self.tls.verify_mode,
            )
            if self.tls
            else urllib3.HTTPConnectionPool(self.host, self.port)
        )
        if self.tls and not nodes.tls.verify:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def await_open(self) -> None:
        """Long enough for a node that was started a moment ago to open its port."""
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

    def ask(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        status, reply = self.fetch(method, path, body)
        if status == 401:
            raise self.refused("HTTP 401")
        return status, reply

    def fetch(self, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        fields = (dict(JSON_HEADERS) if body else {}) | self.headers
        headers = {name: value.encode().decode("latin-1") for name, value in fields.items()}
        try:
            with self._pool.urlopen(
                method,
                self.prefix + path,
                body or None,
                headers={**headers, "Connection": "close"},
                retries=False,
                redirect=False,
                timeout=self._timeout,
                preload_content=False,
            ) as reply:
                return reply.status, reply.read(_MAX_DOCUMENT_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise self._explain(error) from error

    def redact(self, text: str) -> str:
        """Text from the node, made safe to print and save. A server may echo our headers in an error."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            # Its start is enough, since the text may have been cut short.
            text = re.sub(rf"{re.escape(secret)}|{re.escape(secret[:7])}\S*", "[hidden]", text)
        return "".join(char if char.isprintable() else " " for char in text)[:400]

    def _use_token(self, token: str) -> None:
        self._secrets = self._secrets | ({token} if len(token) > 6 else set())
        self.headers = {**self.headers, "Authorization": f"Bearer {token}"}

    def _explain(self, error: urllib3.exceptions.HTTPError) -> RunError:
        cause = error.__cause__ or error.__context__ or error
        if isinstance(error, urllib3.exceptions.NewConnectionError):
            return _unreachable(cause)
        if isinstance(error, urllib3.exceptions.TimeoutError):
            return RunError("it did not answer in time. Check the address, any firewall, and nodes.timeout.")
        if isinstance(error, urllib3.exceptions.SSLError) or isinstance(cause, ssl.SSLError):
            return RunError(f"TLS failed ({error}). Check nodes.tls, and that this port speaks TLS.")
        remedy = "whether it wants a client certificate" if self.tls else "whether it needs https://"
        said = f" ({self.redact(text)})" if (text := str(cause).strip()).isprintable() else ""
        return RunError(
            f"it did not answer in HTTP{said}. Check that it is not the gRPC port, which needs a protocol "
            f"such as --protocol kserve-grpc, and {remedy}."
        )


def _unreachable(cause: BaseException) -> RunError:
    reason = getattr(cause, "strerror", None) or cause
    return RunError(f"it cannot be reached ({reason}). Check the address, and that the server is running.")
