"""Serves a language model on OpenAI's routes: reads each request, gives it a slot and writes its tokens."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from time import perf_counter_ns

from loadstone.engine.generation import Reply, check_fit
from loadstone.engine.slots import Slots
from loadstone.node.buffers import Share
from loadstone.node.exchange import Exchange
from loadstone.node.intake import Intake
from loadstone.node.metrics import Metrics
from loadstone.protocols.openai_requests import Body, read_body, text_messages
from loadstone.protocols.openai_writer import ReplyWriter, error_event
from loadstone.protocols.server_timing import generation_timing
from loadstone.sdk.errors import InputError, explain
from loadstone.sdk.language_model import GenerationRequest, LanguageModel
from loadstone.sdk.protocol import JSON_HEADERS

CHAT_PATH = "/v1/chat/completions"
GENERATION_PATHS = {CHAT_PATH, "/v1/completions"}
_EVENT_HEADERS = (("Content-Type", "text/event-stream"), ("Cache-Control", "no-cache"))
# As OpenAI's completions route has it.
_USUAL_COMPLETION_TOKENS = 16
# A body past these cannot fit the context, and is refused before it takes memory to read.
_MOST_BYTES_A_TOKEN, _SPARE_BYTES = 64, 1 << 16
# About what a waiting request holds for each token of its prompt.
_HELD_BYTES_A_TOKEN = 40


@dataclass(eq=False)
class _Job:
    request: GenerationRequest
    body: Body
    writer: ReplyWriter
    accepted: int = 0
    abandoned: bool = False

    @property
    def held_bytes(self) -> int:
        return _HELD_BYTES_A_TOKEN * len(self.request.ids)


class Generations:
    """Its methods run on the event loop, except `_read`, on the intake's thread, and `_run`, on a slot's."""

    def __init__(self, model: LanguageModel, names: list[str], queued: Share, max_body: int, metrics: Metrics) -> None:
        """`names` are those that a request may give the model. The first is the one that the node lists."""
        self._model, self._names, self._queued, self._metrics = model, names, queued, metrics
        self._intake = Intake(queued, max_body, self._accept)
        self._slots = Slots(model.slots)
        self._jobs: dict[Exchange, _Job] = {}
        self._on_loop: Callable[..., object] = asyncio.get_running_loop().call_soon_threadsafe
        self._logged_fault = False
        metrics.slots = model.slots

    def in_flight(self) -> int:
        return len(self._jobs) + len(self._intake.waiting)

    def take(self, exchange: Exchange, path: str) -> None:
        self._intake.take(exchange, partial(self._read, path == CHAT_PATH))

    def abandon(self, exchange: Exchange) -> None:
        if job := self._jobs.get(exchange):
            job.abandoned = True

    def close(self) -> None:
        self._intake.close()
        self._on_loop = lambda *arguments: None
        for job in self._jobs.values():
            job.abandoned = True

    def _read(self, chat: bool, headers: Mapping[bytes, bytes], content: bytes, may_take_long: bool) -> _Job | None:
        # A long prompt would hold up every stream's tokens while it is tokenised.
        if not may_take_long:
            return None
        model = self._model
        if len(content) > _MOST_BYTES_A_TOKEN * model.context + _SPARE_BYTES:
            raise InputError(f"{len(content):,} bytes cannot fit the model's context of {model.context:,} tokens")
        body = read_body(bytes(content))
        if body.model and body.model not in self._names:
            raise InputError(f"this node serves the model '{self._names[0]}', not '{body.model:.100}'")
        ids = model.encode_chat(text_messages(body.messages)) if chat else model.encode(_one_prompt(body))
        limit = body.limit or max(1, model.context - len(ids) if chat else _USUAL_COMPLETION_TOKENS)
        check_fit(model, len(ids), limit)
        body.messages = body.prompt = None
        request = GenerationRequest(ids, limit, body.exact, body.temperature or 0)
        writer = ReplyWriter(self._names[0], body, len(ids), chat=chat, uncached=not model.may_cache_prompts)
        return _Job(request, body, writer)

    def _accept(self, exchange: Exchange, job: _Job) -> None:
        exchange.drop_body()
        self._queued.used += job.held_bytes
        self._jobs[exchange], job.accepted = job, perf_counter_ns()
        self._slots.put(partial(self._run, exchange, job))

    def _run(self, exchange: Exchange, job: _Job) -> None:
        try:
            if not job.abandoned:
                self._generate(exchange, job)
        except BaseException as error:
            self._on_loop(self._fail, exchange, error)
        self._on_loop(self._retire, exchange)

    def _generate(self, exchange: Exchange, job: _Job) -> None:
        started, body, writer = perf_counter_ns(), job.body, job.writer
        reply, texts, queue = Reply(self._model, job.request, body.stops), [], started - job.accepted
        with closing(reply.pieces()) as pieces:
            for piece in pieces:
                if job.abandoned:
                    return
                if not body.stream:
                    texts.append(piece)
                elif len(reply.ids) == 1:
                    timing = generation_timing(queue, "prefill", perf_counter_ns() - started)
                    self._on_loop(exchange.begin_stream, _EVENT_HEADERS, timing, writer.event(piece, reply.ids[-1:]))
                elif piece or body.return_token_ids:
                    self._on_loop(exchange.stream, writer.event(piece, reply.ids[-1:]))
        compute, rest = perf_counter_ns() - started, reply.rest()
        if body.stream:
            self._on_loop(exchange.end_stream, writer.last_events(rest, reply.ending, len(reply.ids)))
        else:
            whole = writer.whole("".join(texts) + rest, reply.ids, reply.ending)
            self._on_loop(exchange.respond, 200, JSON_HEADERS, whole, generation_timing(queue, "compute", compute))
        self._on_loop(self._metrics.observe, queue, compute, 1)

    def _fail(self, exchange: Exchange, error: BaseException) -> None:
        status, message = HTTPStatus.BAD_REQUEST, explain(error)
        if not isinstance(error, InputError):
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, f"the model failed: {message}"
            if not self._logged_fault:
                self._logged_fault = True
                logging.getLogger("loadstone").warning("%s", message)
        if exchange.streaming:
            self._metrics.refused[int(status)] += 1
            exchange.end_stream(error_event(message))
        else:
            exchange.refuse(status, message)

    def _retire(self, exchange: Exchange) -> None:
        self._queued.used -= self._jobs.pop(exchange).held_bytes
        self._intake.advance()


def _one_prompt(body: Body) -> str:
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt or []
    if len(prompts) != 1:
        raise InputError("`prompt` must be one text")
    return prompts[0]
