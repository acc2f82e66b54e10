import socket
import ssl
import threading
from time import perf_counter_ns

import pytest
import trustme

from loadstone.config.network import Nodes
from loadstone.dispatch.blocking_http import BlockingHttp
from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.transport import Call
from support.nodes import response


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("closes", [False, True])
def test_a_refusal_that_comes_before_a_large_request_is_read_is_the_reply(scheme, closes):
    authority, context, done = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")

    def refuse(listener):
        connection, _ = listener.accept()
        with context.wrap_socket(connection, server_side=True) if scheme == "https" else connection as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            client.recv(4096)
            client.sendall(response(b"busy", 503))
            done.wait(0.1 if closes else 20)

    ends = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, args=(listener,)).start()
        url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        endpoint = Endpoint(url, Nodes(urls=[url], tls={"ca": "ca.pem"} if scheme == "https" else {}))
        transport = BlockingHttp(
            endpoint,
            lambda _, status, __, body: ends.append((status, body)),
            lambda *failure: ends.append(failure),
            "POST",
        )
        transport.send(Call(0, {}, perf_counter_ns() + 5 * 10**9), ("/", (), bytes(32 << 20)))
        done.set()
    assert ends == [(503, b"busy")]
