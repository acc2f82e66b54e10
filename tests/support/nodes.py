"""Real nodes, scripted servers and raw HTTP, all on loopback."""

import json
import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import parse_headers
from itertools import count
from urllib.parse import urlsplit

import pytest
import trustme

from support.runs import started, write_config

_numbers = count()


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")


@contextmanager
def node(model, *arguments, folder=".", until="Ready at", **sections):
    """`loadstone serve` on a free port. The process gains `url`, and `said`, its log so far."""
    config = write_config({"model": model, **sections}, f"{folder}/node-{next(_numbers)}.yaml")
    with started("serve", config, "--port", 0, *arguments, cwd=folder) as process:
        process.said = ""
        while until not in process.said:
            line = process.stderr.readline()
            assert line, process.said
            process.said += line
        process.url = re.search(r"https?://\S+\d", process.said)[0]
        yield process


def certificates(name):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path("node.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path("client.pem")


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Wire:
    """A client that sends exactly the bytes it is given."""

    def __init__(self, url):
        parts = urlsplit(url)
        self.socket = socket.create_connection((parts.hostname, parts.port), timeout=20)
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.file.close()
        self.socket.close()

    def reply(self):
        status = int(self.file.readline().split()[1])
        headers = parse_headers(self.file)
        return Reply(status, headers, self.file.read(int(headers.get("Content-Length", 0))))


def post(path, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return "\r\n".join([f"POST {path} HTTP/1.1", *headers, f"Content-Length: {len(body)}", "", ""]).encode() + body


def exchange(url, request):
    with Wire(url) as wire:
        wire.send(request)
        return wire.reply()


def get(url, path, *headers):
    return exchange(url, "\r\n".join([f"GET {path} HTTP/1.1", *headers, "", ""]).encode())


def response(body=b"", status=200, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, f"Content-Length: {len(body)}", "", ""]).encode() + body


GOOD = response({"result": [1.5, 2.5]})


@contextmanager
def scripted(answer=lambda request: GOOD, name="mock", route="/predict/"):
    """An mlperf-json server. `answer` returns the bytes to send under `route`, and may set `request.close`."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            self.served, self.close = 0, False
            with suppress(ConnectionError):
                while not self.close and (line := self.rfile.readline()):
                    self.headers = parse_headers(self.rfile)
                    self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                    if route.encode() in line:
                        self.path = line.split()[1].decode()
                        server.requests.append(self.headers)
                        self.wfile.write(answer(self))
                        self.served += 1
                    else:
                        self.wfile.write(response({"name": name}) if b"/getname/" in line else response(status=404))

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 512

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
