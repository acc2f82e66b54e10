"""Local stand-ins for servers that cannot be had, and a mark for the tests that time a server."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from werkzeug.serving import make_server

import peer_servers

# Runs a test again in the full run, alone and with `timed` true, for its assertions that need a quiet machine.
also_timed = pytest.mark.parametrize(
    "timed",
    [pytest.param(False, id="counted"), pytest.param(True, id="timed", marks=[pytest.mark.full, pytest.mark.alone])],
)


def needs(server):
    if not peer_servers.installed(server):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{server} is not installed; `scripts/peers --full` does that on Linux"
        )


def triton_serving(models):
    """Returns a fixture that starts one real Triton for a module."""

    @pytest.fixture(scope="module")
    def triton(tmp_path_factory):
        needs("triton")
        with peer_servers.triton(tmp_path_factory.mktemp("triton"), models) as ports:
            yield ports

    return triton


@contextmanager
def flask_server(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@contextmanager
def grpc_server(credentials=None, **methods):
    """Each method takes the request's bytes and its context, and gives the reply's bytes."""

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            method = methods.get(details.method.rpartition("/")[2])
            return method and grpc.unary_unary_rpc_method_handler(method)

    server = grpc.server(ThreadPoolExecutor(4), [Handler()])
    port = (
        server.add_secure_port("127.0.0.1:0", credentials) if credentials else server.add_insecure_port("127.0.0.1:0")
    )
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)
