"""Tracks the requests to one node that generates tokens: their turns, their streams and their silences."""

from collections.abc import Mapping
from time import perf_counter_ns
from typing import cast

from loadstone.dispatch.conversations import PROMPT_INDEX, Conversation, Conversations
from loadstone.dispatch.node_queue import Collector, NodeQueue
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.dispatch.transport import Call
from loadstone.protocols.http_fields import decompress
from loadstone.protocols.openai_generation import OpenAiGeneration, outputs_of
from loadstone.protocols.openai_replies import Generation
from loadstone.sdk.errors import InputError, explain
from loadstone.sdk.prompts import Turn
from loadstone.sdk.signature import Arrays
from loadstone.sdk.units import rough_duration
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import TokenSink
from loadstone.trial.token_rows import Counter, TokenRow


class _TurnCall(Call):
    __slots__ = ("conversation", "generation", "sink", "turn")

    conversation: Conversation
    turn: Turn
    generation: Generation
    sink: TokenSink

    def on_piece(self, piece: bytes) -> None:
        generation = self.generation
        waiting = generation.first == UNKNOWN
        try:
            generation.feed(piece, perf_counter_ns())
        finally:
            if waiting and generation.first != UNKNOWN:
                self.sink.began(self.ticket, generation.ids)


class GenerationQueue(NodeQueue):
    def __init__(
        self, number: int, node: RemoteNode, conversations: Conversations, timeout: float, collector: Collector
    ) -> None:
        self._protocol = cast(OpenAiGeneration, node.protocol)
        self._streamed = self._protocol.options.stream
        self._conversations = conversations
        super().__init__(number, node, lambda sample, outputs: None, timeout, collector, streams=self._streamed)

    @property
    def _sink(self) -> TokenSink:
        return cast(TokenSink, self._collector.sink)

    def expire(self, now: int) -> None:
        """Fails the streams that have fallen silent. However long a healthy one lasts, it has no deadline."""
        if not self._streamed:
            super().expire(now)
            return
        if self.in_flight:
            self._sink.still_streaming()
        calls = cast(list[_TurnCall], list(self.in_flight))
        silent, latest_token, ahead = [], UNKNOWN, 0
        for call in calls:
            # The later ones were sent too recently to need a look.
            if call.sent > now - self._timeout // 2:
                break
            # Each has its own connection, so one that was sent a little later may have reached the server first.
            while ahead < len(calls) and calls[ahead].sent <= call.sent + self._timeout // 4:
                latest_token = max(latest_token, calls[ahead].generation.last)
                ahead += 1
            own_token = call.generation.last
            # One that has yet to begin may be queued behind those, so it is as alive as they are.
            heard = latest_token if own_token == UNKNOWN else own_token
            call.deadline = max(call.deadline, heard + self._timeout)
            if call.deadline <= now:
                silent.append(call)
        for call in silent:
            self.transport.cancel(call)
            self._fail(call, Fault(Status.TIMEOUT, self._silence(call)))

    def _silence(self, call: _TurnCall) -> str:
        patience = rough_duration(self._timeout / 1e9)
        if call.generation.first != UNKNOWN:
            return f"the stream stalled for {patience}, after {call.generation.chunks:,} chunks"
        return f"no {'connection' if call.sent == UNKNOWN else 'first token'} within {patience}"

    def send(self, ticket: int, sample: Arrays) -> bool:
        try:
            conversation = self._conversations.next(int(sample[PROMPT_INDEX][0]))
            turn = self._protocol.limited(self._conversations.turn(conversation))
            request = self._node.encode.finish(self._protocol.request(conversation.messages, turn))
        except Exception as error:
            self._sink.failed(ticket, Fault(Status.BAD_REQUEST, explain(error), self._number))
            return False
        call = _TurnCall(ticket, sample, perf_counter_ns() + self._timeout)
        call.conversation, call.turn, call.sink = conversation, turn, self._sink
        call.generation = Generation(turn.output_tokens)
        self.in_flight[call] = None
        self.transport.send(call, request)
        return True

    def _on_reply(self, call: Call, status: int, headers: Mapping[bytes, bytes], body: bytes) -> None:
        if status != 200:
            super()._on_reply(call, status, headers, body)
            return
        assert isinstance(call, _TurnCall)
        try:
            outputs = self._read_end(call.generation, headers, body)
            row = self._counted_row(call)
        except Exception as error:
            self._fail(call, Fault(Status.BAD_REPLY, explain(error)))
            return
        goes_on = self._conversations.answered(call.conversation, call.generation.answer)
        self._sink.generated(call.ticket, row, call.generation.gaps, self._conversations.think_time if goes_on else 0)
        self._answer(call, outputs, headers)

    def _read_end(self, generation: Generation, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if body:
            if encoding := headers.get(b"content-encoding"):
                body = decompress(encoding, body, self._node.endpoint.options.max_message)
            generation.read_whole(body)
            if self._streamed:
                raise InputError("the reply came whole, though a stream was asked for. Set nodes.stream: false")
        if self._protocol.accepts_silence:
            generation.take_silence(perf_counter_ns())
        if self._protocol.token_ids and not generation.ids:
            raise InputError("the reply has no token ids, though the server's first one had")
        return outputs_of(generation)

    def _counted_row(self, call: _TurnCall) -> TokenRow:
        generation, counter = call.generation, Counter.SERVER
        tokens_in, tokens_out, cached = generation.counts()
        if tokens_out == UNKNOWN:
            counted = self._conversations.prompts.count_tokens((generation.aside + generation.answer).decode())
            tokens_out, counter = (counted, Counter.TOKENIZER) if counted else (UNKNOWN, Counter.NOBODY)
        return _row(call)._replace(
            tokens_in=tokens_in,
            tokens_out=tokens_out,
            tokens_cached=cached,
            tokens_unseen=generation.unseen_tokens() if counter is Counter.SERVER else 0,
            text_bytes=len(generation.answer) + len(generation.aside),
            counter=counter,
        )

    def _fail(self, call: Call, fault: Fault) -> None:
        assert isinstance(call, _TurnCall)
        self._sink.generated(call.ticket, _row(call), None, 0)
        super()._fail(call, fault)


def _row(call: _TurnCall) -> TokenRow:
    generation = call.generation
    return call.conversation.row(call.turn, generation.first, generation.last, generation.chunks)
