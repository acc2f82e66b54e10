"""Streams tokens at fixed times, however many streams are open, and notes when each really went out."""

import asyncio
import heapq
import itertools
import random
from dataclasses import dataclass
from statistics import median
from time import perf_counter

from chat_server import ROLE, STREAM_HEAD, Chat, Generator, content, ending

_TOKEN = content(1)
# The resolution of uvloop's timers.
TICK = 0.001


@dataclass(frozen=True)
class Timing:
    ttft_ms: float
    tpot_ms: float


@dataclass
class Tally:
    # Those that hold a token.
    chunks: int = 0
    finished: int = 0
    # Streams that have had a token, and have not ended.
    open: int = 0
    most_open: int = 0


@dataclass(slots=True)
class _Stream:
    transport: asyncio.Transport
    arrival: float
    tokens_in: int
    tokens_out: int
    sent: int = 0
    first_token: float = 0


class Instant(Generator):
    """Writes each reply whole, with an HTTP chunk for each token, so that the client never waits."""

    def __init__(self) -> None:
        self._tally = Tally()

    def begin(self, chat: Chat, transport: asyncio.Transport) -> None:
        transport.write(STREAM_HEAD + ROLE + _TOKEN * chat.max_tokens + ending(len(chat.words), chat.max_tokens))
        self._tally.chunks += chat.max_tokens
        self._tally.finished += 1

    def tally(self) -> Tally:
        return self._tally


class Paced(Generator):
    """Writes each token by itself. A stream ends up to `linger` after its last, so that clients fall out of step."""

    def __init__(self, ttft: float, tpot: float, linger: float = 0) -> None:
        self._ttft, self._tpot, self._linger = ttft, tpot, linger
        self._random, self._order = random.Random(0), itertools.count()
        self._due: list[tuple[float, int, _Stream]] = []
        self._tally, self._timings = Tally(), []

    def begin(self, chat: Chat, transport: asyncio.Transport) -> None:
        stream = _Stream(transport, perf_counter(), len(chat.words), chat.max_tokens)
        transport.write(STREAM_HEAD)
        if not self._due:
            asyncio.get_running_loop().call_later(TICK, self._tick)
        heapq.heappush(self._due, (stream.arrival + self._ttft, next(self._order), stream))

    def tally(self) -> Tally:
        return self._tally

    def truth(self) -> Timing:
        """Give the medians, from reading a request to writing its tokens."""
        return Timing(*map(median, zip(*self._timings, strict=True)))

    def _tick(self) -> None:
        now = perf_counter()
        while self._due and self._due[0][0] <= now:
            due, order, stream = heapq.heappop(self._due)
            if (wait := self._advance(stream)) is not None:
                heapq.heappush(self._due, (due + wait, order, stream))
        if self._due:
            asyncio.get_running_loop().call_later(TICK, self._tick)

    def _advance(self, stream: _Stream) -> float | None:
        """Write the stream's next part, and say how long it is to the one after."""
        tally = self._tally
        if stream.transport.is_closing():
            tally.open -= stream.sent > 0
            return None
        if stream.sent == stream.tokens_out:
            stream.transport.write(ending(stream.tokens_in, stream.tokens_out))
            tally.open -= 1
            tally.finished += 1
            return None
        now = perf_counter()
        if stream.sent:
            stream.transport.write(_TOKEN)
        else:
            # As in vLLM, the role comes with the first token.
            stream.transport.write(ROLE + _TOKEN)
            stream.first_token = now
            tally.open += 1
            tally.most_open = max(tally.most_open, tally.open)
        stream.sent += 1
        tally.chunks += 1
        if stream.sent < stream.tokens_out:
            return self._tpot
        if stream.sent > 1:
            tpot = (now - stream.first_token) / (stream.sent - 1)
            self._timings.append((1000 * (stream.first_token - stream.arrival), 1000 * tpot))
        return self._random.uniform(0, self._linger)
