"""Answers a driver's samples with a language model in this process."""

import threading
from array import array
from collections.abc import Sequence
from functools import partial
from time import perf_counter_ns
from typing import cast

import numpy as np

from loadstone.dispatch.conversations import PROMPT_INDEX, Conversations
from loadstone.engine.generation import Reply, check_fit
from loadstone.engine.slots import Slots
from loadstone.protocols.openai_requests import read_body, text_messages
from loadstone.sdk.language_model import GenerationRequest, LanguageModel
from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault
from loadstone.trial.target import Sink, TokenSink
from loadstone.trial.token_rows import Counter


class LocalGeneration:
    def __init__(self, model: LanguageModel, conversations: Conversations) -> None:
        self._model, self._conversations = model, conversations
        self._slots = Slots(model.slots)
        # Neither the conversations nor the sink's counts may be used by two slots at once.
        self._lock = threading.Lock()

    def start(self, sink: Sink) -> None:
        self._sink = cast(TokenSink, sink)

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        now = perf_counter_ns()
        for ticket, sample in enumerate(samples, first_ticket):
            self._slots.put(partial(self._run, ticket, int(sample[PROMPT_INDEX][0]), now))

    def flush(self) -> None:
        """Does nothing, since no sample waits for batch mates here."""

    def close(self) -> None:
        self._slots.close()

    def _run(self, ticket: int, index: int, submitted: int) -> None:
        try:
            self._generate(ticket, index, submitted)
        except BaseException as error:
            self._sink.failed(ticket, Fault.of(error))

    def _generate(self, ticket: int, index: int, submitted: int) -> None:
        started, conversations, sink = perf_counter_ns(), self._conversations, self._sink
        with self._lock:
            conversation = conversations.next(index)
        turn = conversations.turn(conversation)
        body, ids = read_body(turn.body), self._model.encode_chat(text_messages(conversation.messages))
        check_fit(self._model, len(ids), turn.output_tokens)
        request = GenerationRequest(ids, turn.output_tokens, turn.exact or body.exact, body.temperature or 0)
        reply, pieces, times, fed = Reply(self._model, request, body.stops), [], array("q"), perf_counter_ns()
        for piece in reply.pieces():
            times.append(perf_counter_ns())
            pieces.append(piece)
            with self._lock:
                if len(times) == 1:
                    sink.began(ticket, reply.ids)
                sink.still_streaming()
        text = ("".join(pieces) + reply.rest()).encode()
        row = conversation.row(turn, times[0], times[-1], len(times))._replace(
            tokens_in=len(ids),
            tokens_out=len(times),
            tokens_cached=UNKNOWN if self._model.may_cache_prompts else 0,
            tokens_unseen=0,
            text_bytes=len(text),
            counter=Counter.SERVER,
        )
        outputs = {"text": np.array([text], object), "token_ids": np.array([reply.ids], "<i4")}
        with self._lock:
            think_time = conversations.think_time if conversations.answered(conversation, text) else 0
            sink.generated(ticket, row, array("q", np.diff(times).tolist()), think_time)
            sink.answered(
                [(ticket, outputs, UNKNOWN, UNKNOWN, started - submitted, fed - started, times[-1] - fed, UNKNOWN)]
            )
