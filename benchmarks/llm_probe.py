"""Does the least that a streaming client can on uvloop and httptools: split events, parse each, and time the text.

Usage: llm_probe.py PORT STREAMS SECONDS BODY. It prints its median TTFT and TPOT in ms.
"""

import asyncio
import gc
import sys
from statistics import median
from time import perf_counter

import httptools
import orjson
import uvloop


class Stream(asyncio.Protocol):
    def __init__(self, request: bytes, end: float, timings: list[tuple[float, float]]) -> None:
        self._request, self._end, self._timings = request, end, timings
        self._parser, self._rest = httptools.HttpResponseParser(self), b""
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._send()

    def connection_lost(self, error: Exception | None) -> None:
        if error:
            self.closed.set_exception(error)
        else:
            self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._now = perf_counter()
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        *events, self._rest = (self._rest + part).split(b"\n\n")
        for event in events:
            if event != b"data: [DONE]":
                choices = orjson.loads(event[6:])["choices"]
                if choices and choices[0]["delta"].get("content"):
                    self._times.append(self._now)

    def on_message_complete(self) -> None:
        first, last = self._times[0], self._times[-1]
        self._timings.append((first - self._sent, (last - first) / (len(self._times) - 1)))
        if self._now < self._end:
            self._send()
        else:
            self._transport.close()

    def _send(self) -> None:
        self._times, self._sent = [], perf_counter()
        self._transport.write(self._request)


async def probe(port: int, streams: int, seconds: float, body: bytes) -> list[float]:
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % len(body)
    loop, end, timings = asyncio.get_running_loop(), perf_counter() + seconds, []

    async def stream() -> None:
        _, protocol = await loop.create_connection(lambda: Stream(head + body, end, timings), "127.0.0.1", port)
        await protocol.closed

    await asyncio.gather(*(stream() for _ in range(streams)))
    return [1000 * median(column) for column in zip(*timings, strict=True)]


if __name__ == "__main__":
    port, streams, seconds, body = sys.argv[1:]
    gc.freeze()
    print(uvloop.run(probe(int(port), int(streams), float(seconds), body.encode())))
