"""Holds what the simulated LLM servers share: OpenAI's chat wire format, and a process to serve from."""

import asyncio
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import httptools
import orjson
import uvloop

from loadstone.machine.resources import connection_limit

MODEL = "simulated"
ROUTE = "/v1/chat/completions"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def _event(data: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def _chunk(**fields: object) -> bytes:
    common = {"id": "chatcmpl-" + "5e" * 16, "object": "chat.completion.chunk", "created": 1_800_000_000}
    return _event(orjson.dumps(common | {"model": MODEL, **fields}))


def _delta(finish_reason: str | None = None, **delta: str) -> bytes:
    return _chunk(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}])


ROLE = _delta(role="assistant", content="")
_FINISH = _delta("length")


@cache
def content(tokens: int) -> bytes:
    return _delta(content=" the" * tokens)


@cache
def ending(tokens_in: int, tokens_out: int, cached: int = 0) -> bytes:
    usage = {
        "prompt_tokens": tokens_in,
        "completion_tokens": tokens_out,
        "total_tokens": tokens_in + tokens_out,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    return _FINISH + _chunk(choices=[], usage=usage) + _event(b"[DONE]") + b"0\r\n\r\n"


@dataclass(frozen=True)
class Chat:
    # Each word is a token.
    words: list[str]
    max_tokens: int

    @classmethod
    def parse(cls, body: bytes) -> "Chat":
        request, words = orjson.loads(body), []
        if not request.get("stream"):
            raise ValueError("this server only streams")
        for message in request["messages"]:
            parts = [{"text": message["content"]}] if isinstance(message["content"], str) else message["content"]
            words += [word for part in parts for word in part["text"].split()]
        return cls(words, request.get("max_completion_tokens") or request.get("max_tokens") or 16)


class Generator:
    """Decides when a server's tokens go out."""

    def begin(self, chat: Chat, transport: asyncio.Transport) -> None:
        raise NotImplementedError

    def metrics(self) -> str | None:
        return None


class Server:
    """Gives the parent a running server's URL, and calls the methods of its generator."""

    def __init__(self, pipe: Connection, pid: int) -> None:
        self._pipe, self.pid = pipe, pid
        self.url: str = pipe.recv()

    def ask(self, method: str) -> Any:
        self._pipe.send(method)
        return self._pipe.recv()


@contextmanager
def serving(generator: Generator) -> Iterator[Server]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(generator, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Server(ours, process.pid)
    finally:
        process.kill()
        process.join()


def _serve(generator: Generator, parent: Connection) -> None:
    async def main() -> None:
        loop, orphaned = asyncio.get_running_loop(), asyncio.Event()

        def answer() -> None:
            try:
                parent.send(getattr(generator, parent.recv())())
            except EOFError:
                orphaned.set()

        server = await loop.create_server(lambda: _Client(generator), "127.0.0.1", backlog=16384)
        parent.send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        loop.add_reader(parent.fileno(), answer)
        # uvloop has made the pipe non-blocking, which would cut a long answer short.
        os.set_blocking(parent.fileno(), True)
        await orphaned.wait()

    connection_limit()
    uvloop.run(main())


class _Client(asyncio.Protocol):
    def __init__(self, generator: Generator) -> None:
        self._generator, self._parser = generator, httptools.HttpRequestParser(self)
        self._path, self._body = "", b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._path += url.decode()

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        path, body, self._path, self._body = self._path, self._body, "", b""
        if path == ROUTE:
            try:
                chat = Chat.parse(body)
            except (ValueError, KeyError) as error:
                self._reply(400, {"error": {"message": repr(error)}})
            else:
                self._generator.begin(chat, self._transport)
        elif path == "/v1/models":
            self._reply(200, {"object": "list", "data": [{"id": MODEL, "object": "model"}]})
        elif path == "/health":
            self._reply(200, {})
        elif path == "/metrics" and (metrics := self._generator.metrics()):
            self._send(200, b"text/plain; version=0.0.4", metrics.encode())
        else:
            self._reply(404, {"error": {"message": "no such route"}})

    def _reply(self, status: int, document: object) -> None:
        self._send(status, b"application/json", orjson.dumps(document))

    def _send(self, status: int, kind: bytes, body: bytes) -> None:
        self._transport.write(
            b"HTTP/1.1 %d -\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (status, kind, len(body), body)
        )
