"""Serves fixed answers in the shape of a Triton model `m`: from nginx, or from a server that first reads each body."""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

import peer_servers

SMALL, IMAGE = [2], [3, 224, 224]
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def answers(shape: list[int]) -> dict[str, str]:
    phases = ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output", "cache_hit", "cache_miss")
    counted = {
        "name": "m",
        "version": "1",
        "inference_count": 0,
        "execution_count": 0,
        "inference_stats": {phase: {"count": 0, "ns": 0} for phase in phases},
    }
    output = {"name": "y", "datatype": "FP32", "shape": SMALL}
    bodies = {
        "": {"name": "canned", "version": "1", "extensions": ["model_configuration", "binary_tensor_data"]},
        "/models/m": {
            "name": "m",
            "versions": ["1"],
            "inputs": [{"name": "x", "datatype": "FP32", "shape": shape}],
            "outputs": [output],
        },
        "/models/m/ready": {},
        "/models/m/config": {
            "name": "m",
            "platform": "",
            "max_batch_size": 0,
            "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": shape}],
            "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": SMALL}],
        },
        "/models/m/infer": {"model_name": "m", "model_version": "1", "outputs": [output | {"data": [1.5, 2.0]}]},
        "/models/stats": {"model_stats": [counted]},
        "/models/m/stats": {"model_stats": [counted]},
    }
    return {f"/v2{path}": json.dumps(body, separators=(",", ":")) for path, body in bodies.items()}


@contextmanager
def nginx(folder: Path) -> Iterator[str]:
    """It answers before it has read the body, so it suits only small requests."""
    routes = "".join(f"location = {path} {{ return 200 '{body}'; }}\n" for path, body in answers(SMALL).items())
    address = f"127.0.0.1:{peer_servers.free_ports(1)[0]}"
    http = (
        f"access_log off; keepalive_requests 2000000000; default_type application/json; server "
        f"{{ listen {address}; {routes} }}"
    )
    (folder / "nginx.conf").write_text(f"daemon off; pid nginx.pid; error_log stderr; events {{}} http {{ {http} }}")
    command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with peer_servers.running(command, folder, f"http://{address}/v2"):
        yield address


@contextmanager
def body_reader(folder: Path) -> Iterator[str]:
    (port,) = peer_servers.free_ports(1)
    with peer_servers.running([sys.executable, __file__, port], folder, f"http://127.0.0.1:{port}/v2"):
        yield f"127.0.0.1:{port}"


def _reply(status: str, body: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


class _BodyReader(asyncio.BufferedProtocol):
    """Reads every connection into one buffer, and looks at nothing but the head."""

    buffer = bytearray(1 << 20)
    replies = {path.encode(): _reply("200 OK", body) for path, body in answers(IMAGE).items()}  # noqa: RUF012

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.head, self.unread = transport, b"", 0

    def get_buffer(self, hint: int) -> bytearray:
        return self.buffer

    def buffer_updated(self, size: int) -> None:
        if not self.unread:
            seen = len(self.head)
            self.head += self.buffer[: min(size, 2048)]
            if (end := self.head.find(b"\r\n\r\n")) < 0:
                return
            length = _LENGTH.search(self.head, 0, end)
            self.unread = end + 4 - seen + (int(length[1]) if length else 0)
        self.unread -= size
        if not self.unread:
            self.transport.write(self.replies.get(self.head.split(b" ", 2)[1]) or _reply("404 Not Found", "{}"))
            self.head = b""


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(_BodyReader, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
