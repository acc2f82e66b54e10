"""Local stand-ins for servers that cannot be had."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from werkzeug.serving import make_server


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
