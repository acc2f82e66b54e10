"""The calls that come before timing: each ends within `nodes.timeout`, on a connection of its own."""

import socketserver
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest

from loadstone import RunError
from loadstone.config.network import Nodes
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.remote_node import connect
from support.nodes import certificates
from support.servers import grpc_server


@contextmanager
def serving(answer, tls=None):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            with suppress(OSError):
                answer(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("start", "secure"),
    [
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 200\r\n\r\n", False),
        (b"HTTP/1.0 200 OK\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 200\r\n\r\n", True),
    ],
    ids=["head", "body", "body of no stated length", "tls"],
)
def test_a_dripping_reply_is_given_up_and_its_route_named(start, secure):
    finished, context, trust = [], None, {}

    def drip(handler):
        handler.wfile.write(start)
        for _ in range(200):
            time.sleep(0.03)
            handler.wfile.write(b"a")
        finished.append(True)

    if secure:
        certificates("127.0.0.1")
        context, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), {"ca": "ca.pem"}
        context.load_cert_chain("node.pem")
    with (
        serving(drip, context) as url,
        pytest.raises(RunError, match=r"GET /loadstone/v1/info .* 300 ms.*nodes.timeout"),
    ):
        connect(url, Nodes(urls=[url], timeout="300ms", tls=trust), None)
    assert not finished


def test_grpc_metadata_that_never_comes_is_named():
    release = threading.Event()
    with grpc_server(ModelReady=lambda body, context: release.wait(20) and b"") as address:
        with pytest.raises(RunError, match=r"ModelReady was not complete after 1 s"):
            connect(f"http://{address}", Nodes(protocol="kserve-grpc", model="m", timeout="1s"), None)
        release.set()


def test_a_connection_that_we_asked_to_close_is_not_used_again():
    def linger(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        time.sleep(0.05)

    with serving(linger) as url:
        endpoint = Endpoint(url, Nodes())
        assert [endpoint.fetch("GET", "/v2") for _ in range(3)] == [(200, b"{}")] * 3
