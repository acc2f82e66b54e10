"""Serves a simulated LLM token by token. It only waits, and its own clock keeps a late wake-up from adding up."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from chat_server import MODEL, ROLE, STREAM_HEAD, Chat, Generator, content, ending
from llm_timed_server import TICK, Timing
from truth_llm_systems import BLOCK, LlmSystem


@dataclass(eq=False)
class Job:
    arrival: float
    tokens_in: int
    tokens_out: int
    cached: int = 0
    generated: int = 0
    start: float = math.nan
    first_token: float = math.nan
    last_token: float = math.nan


class Scheduler:
    """Runs jobs first come, first served. It has no clock, and calls `emit` with each chunk's job and tokens."""

    def __init__(self, system: LlmSystem, emit: Callable[[Job, int], None]) -> None:
        self._system, self._emit = system, emit
        self.waiting: deque[Job] = deque()
        self.running = 0
        # Each step that is under way: when it ends, and its jobs.
        self._steps: list[tuple[float, int, list[Job]]] = []
        self._order = itertools.count()
        # Since it was last idle.
        self._busy_steps = 0

    @property
    def next_time(self) -> float:
        return self._steps[0][0] if self._steps else math.inf

    def add(self, job: Job) -> None:
        self.advance(job.arrival)
        self.waiting.append(job)
        if not (self._system.step_per_request and self.running):
            self._start_steps(job.arrival, [])

    def advance(self, until: float) -> None:
        while self._steps and self.next_time <= until:
            now, _, jobs = heapq.heappop(self._steps)
            for job in jobs:
                self._generate(now, job)
            self._start_steps(now, [job for job in jobs if job.generated < job.tokens_out])

    def _generate(self, now: float, job: Job) -> None:
        if job.generated:
            tokens = min(self._system.tokens_per_chunk, job.tokens_out - job.generated)
        else:
            tokens, job.first_token = 1, now
        job.generated += tokens
        if job.generated == job.tokens_out:
            job.last_token = now
            self.running -= 1
        self._emit(job, tokens)

    def _start_steps(self, now: float, jobs: list[Job]) -> None:
        system = self._system
        self._busy_steps = self._busy_steps + 1 if self.running else 0
        while self.waiting and self.running < system.slots and self._busy_steps % system.admits_every == 0:
            jobs.append(self.waiting.popleft())
            jobs[-1].start = now
            self.running += 1
        if not system.step_per_request:
            for job in jobs:
                seconds = system.step if job.generated else self._prefill(job)
                heapq.heappush(self._steps, (now + seconds, next(self._order), [job]))
        elif jobs:
            prefill = sum(self._prefill(job) for job in jobs if not job.generated)
            seconds = system.step + len(jobs) * system.step_per_request + prefill
            heapq.heappush(self._steps, (now + seconds, next(self._order), jobs))

    def _prefill(self, job: Job) -> float:
        return self._system.prefill * (job.tokens_in - job.cached)


class PrefixCache:
    """Never forgets, so that any prompt that a command repeats is a hit."""

    def __init__(self) -> None:
        self._blocks: set[int] = set()

    def look_up(self, words: list[str]) -> int:
        """Count the prompt's cached tokens, and cache the rest. The last token is always computed, as in vLLM."""
        cached = key = 0
        for end in range(BLOCK, len(words), BLOCK):
            key = hash((key, *words[end - BLOCK : end]))
            if key in self._blocks:
                cached = end
            self._blocks.add(key)
        return cached


@dataclass
class _Stream:
    transport: asyncio.Transport
    first_written: float = math.nan


class Simulated(Generator):
    def __init__(self, system: LlmSystem) -> None:
        self._system, self._cache = system, PrefixCache()
        self._scheduler = Scheduler(system, self._write)
        self._streams: dict[Job, _Stream] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._timings: list[Timing] = []
        self._tokens_in = self._tokens_cached = self._tokens_out = self._finished = 0
        self._phase_seconds = dict.fromkeys(("queue", "prefill", "decode"), 0.0)

    def begin(self, chat: Chat, transport: asyncio.Transport) -> None:
        job = Job(perf_counter(), len(chat.words), chat.max_tokens)
        if self._system.prefix_cache:
            job.cached = self._cache.look_up(chat.words)
        self._tokens_in += job.tokens_in
        self._tokens_cached += job.cached
        self._streams[job] = _Stream(transport)
        transport.write(STREAM_HEAD + ROLE if self._system.early_role else STREAM_HEAD)
        self._scheduler.add(job)
        self._set_timer()

    def timings(self) -> list[Timing]:
        """Give each finished request's times, from reading it to writing its tokens."""
        return self._timings

    def metrics(self) -> str | None:
        if not self._system.metrics:
            return None
        scheduler = self._scheduler
        figures = {
            "num_requests_waiting": len(scheduler.waiting),
            "num_requests_running": scheduler.running,
            "kv_cache_usage_perc": 0.8 * scheduler.running / self._system.slots,
            "num_preemptions_total": 0,
            "prompt_tokens_total": self._tokens_in,
            "generation_tokens_total": self._tokens_out,
            "prefix_cache_queries_total": self._tokens_in if self._system.prefix_cache else 0,
            "prefix_cache_hits_total": self._tokens_cached,
        }
        for phase, seconds in self._phase_seconds.items():
            figures[f"request_{phase}_time_seconds_sum"] = seconds
            figures[f"request_{phase}_time_seconds_count"] = self._finished
        return "".join(f'vllm:{name}{{model_name="{MODEL}"}} {value}\n' for name, value in figures.items())

    def _set_timer(self) -> None:
        if (due := self._scheduler.next_time) < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = asyncio.get_running_loop().call_later(max(TICK, due - perf_counter()), self._wake)

    def _wake(self) -> None:
        self._timer_due = math.inf
        self._scheduler.advance(perf_counter())
        self._set_timer()

    def _write(self, job: Job, tokens: int) -> None:
        stream, data, now = self._streams[job], content(tokens), perf_counter()
        self._tokens_out += tokens
        if job.generated == tokens:
            stream.first_written = now
            if not self._system.early_role:
                data = ROLE + data
        if job.generated == job.tokens_out:
            data += ending(job.tokens_in, job.tokens_out, job.cached)
            self._finish(job, now)
        if not stream.transport.is_closing():
            stream.transport.write(data)

    def _finish(self, job: Job, now: float) -> None:
        first = self._streams.pop(job).first_written
        self._finished += 1
        self._phase_seconds["queue"] += job.start - job.arrival
        self._phase_seconds["prefill"] += job.first_token - job.start
        self._phase_seconds["decode"] += job.last_token - job.first_token
        if job.tokens_out > 1:
            self._timings.append(Timing(1000 * (first - job.arrival), 1000 * (now - first) / (job.tokens_out - 1)))
