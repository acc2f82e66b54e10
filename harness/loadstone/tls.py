"""TLS contexts from the config."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from loadstone.config.network import ClientTls
from loadstone.config.serve import ServerTls
from loadstone.errors import InputError


def client_context(tls: ClientTls) -> ssl.SSLContext:
    with _reading("nodes.tls"):
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def server_context(tls: ServerTls) -> ssl.SSLContext:
    with _reading("serve.tls"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.ca)
        context.load_cert_chain(tls.cert, tls.key, password="")
    if tls.ca:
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
