"""Makes TLS contexts from PEM files."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loadstone.sdk.errors import InputError


def client_context(ca: Path | None, cert: Path | None, key: Path | None, verify: bool) -> ssl.SSLContext:
    with _reading("nodes.tls"):
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def server_context(ca: Path | None, cert: Path, key: Path | None) -> ssl.SSLContext:
    with _reading("serve.tls"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
        context.load_cert_chain(cert, key, password="")
    if ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def _reading(section: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{section}: the certificate or key cannot be used ({error.strerror}). "
            "Give PEM files, and a key that matches the certificate and has no password."
        ) from error
