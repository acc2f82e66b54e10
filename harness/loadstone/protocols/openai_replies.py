"""Reads what an OpenAI-style server generates for one request, streamed or whole, and when each part came."""

from array import array
from typing import Annotated, Any

import msgspec

from loadstone.protocols.event_stream import EventSplitter
from loadstone.protocols.json_values import parse_reply
from loadstone.sdk.errors import InputError
from loadstone.trial.fault import UNKNOWN

# Any other, such as `abort` or `content_filter`, means that the generation was broken off.
_GOOD_ENDS = {"stop", "length", "tool_calls", "function_call", "stop_sequence", "eos_token", "eos", "end_turn"}
# A server may overrun its limit, or cut tokens up. One that passes these has no end in sight.
_SPARE_TOKENS, _MOST_CHUNKS_A_TOKEN, _MOST_BYTES_A_TOKEN = 1024, 4, 256


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ToolCall(msgspec.Struct, gc=False):
    function: _Function | None = None


class _Part(msgspec.Struct, gc=False):
    """Holds a whole message, or a chunk's piece of one."""

    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None

    def aside(self) -> str:
        """Gives all that was generated but the answer."""
        # vLLM may send the same reasoning under both names.
        text = (self.reasoning or self.reasoning_content or "") + (self.refusal or "")
        for function in (self.function_call, *(call.function for call in self.tool_calls or ())):
            if function:
                text += (function.name or "") + str(function.arguments or "")
        return text


class _Choice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: _Part | None = None
    message: _Part | None = None
    text: str | None = None
    finish_reason: str | None = None
    token_ids: list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]] | None = None


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class _OutputDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    completion_tokens_details: _OutputDetails | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class Generation:
    """Gathers one reply. Its methods raise InputError as soon as the reply is seen to be broken."""

    __slots__ = (
        "_ending",
        "_events",
        "_most_tokens",
        "_reasoned",
        "_silent",
        "_usage",
        "answer",
        "aside",
        "first",
        "gaps",
        "ids",
        "last",
    )

    def __init__(self, limit: int) -> None:
        # In UTF-8. `aside` is reasoning and tool calls, which count as output and are no part of the answer.
        self.answer, self.aside = bytearray(), bytearray()
        # When the first and the latest chunks with generated text came, and the times between all such chunks.
        self.first = self.last = UNKNOWN
        self.gaps = array("q")
        # Only if the server was asked for them.
        self.ids = array("i")
        self._events = EventSplitter()
        self._most_tokens = limit + _SPARE_TOKENS
        self._ending: str | None = None
        self._usage = _Usage()
        self._reasoned = self._silent = False

    @property
    def chunks(self) -> int:
        return UNKNOWN if self.first == UNKNOWN else len(self.gaps) + 1

    def counts(self) -> tuple[int, int, int]:
        """Gives the server's counts of input, output and cached tokens."""
        usage = self._usage
        cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else None
        # A server that does not count may write zeros.
        return _count(usage.prompt_tokens, 1), len(self.ids) or _count(usage.completion_tokens, 1), _count(cached, 0)

    def unseen_tokens(self) -> int:
        """Counts the reasoning that the server says it did, but never sent. It came before the first chunk."""
        details = self._usage.completion_tokens_details
        return max(0, _count(details.reasoning_tokens, 0)) if details and not (self._reasoned or self.ids) else 0

    def feed(self, piece: bytes, now: int) -> None:
        """Reads more of a stream's body."""
        for data in self._events.feed(piece):
            if data and data != b"[DONE]" and self._read(data):
                if self.first == UNKNOWN:
                    self.first = now
                else:
                    self.gaps.append(now - self.last)
                self.last = now
        if max(len(self.gaps), len(self.ids)) > _MOST_CHUNKS_A_TOKEN * self._most_tokens or (
            len(self.answer) + len(self.aside) > _MOST_BYTES_A_TOKEN * self._most_tokens
        ):
            limit = self._most_tokens - _SPARE_TOKENS
            raise InputError(
                f"the stream was still going after {self.chunks:,} chunks, for a limit of {limit:,} tokens"
            )

    def read_whole(self, body: bytes) -> None:
        self._read(body)

    def take_silence(self, now: int) -> None:
        """If the finished reply was only an end token, takes that token to have come now."""
        self._silent = self._ending == "stop" and not (self.answer or self.aside or self.ids)
        if self._silent:
            self.first = self.last = now

    def check_end(self) -> None:
        if self._ending is None:
            heard = f"after {self.chunks:,} chunks" if self.first != UNKNOWN else "with no chunk of text"
            whole = self.first == UNKNOWN and (self.answer or self.aside)
            raise InputError(f"the reply ended {'' if whole else heard + ' and '}without a finish reason")
        if not (self.answer or self.aside or self.ids or self._silent):
            raise InputError(f"the reply finished ('{self._ending}') with no tokens")
        if self.ids and (counted := self._usage.completion_tokens) and counted != len(self.ids):
            raise InputError(f"the server counted {counted:,} output tokens, but sent the ids of {len(self.ids):,}")

    def _read(self, data: bytes) -> bool:
        """Reads one JSON object, and says whether it held generated text."""
        try:
            chunk = _decode(data)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            return self._read_unusual(data, error)
        if chunk.error or not chunk.choices:
            _refuse_report(data)
        if chunk.usage:
            self._usage = chunk.usage
        generated = False
        for choice in chunk.choices or ():
            if choice.index:
                raise InputError("the reply has several choices, whose tokens cannot be timed apart. Ask for n: 1")
            part = choice.delta or choice.message
            if text := (part.content if part else None) or choice.text:
                self.answer += text.encode()
                generated = True
            if (
                part
                and (part.reasoning or part.reasoning_content or part.tool_calls or not text)
                and (aside := part.aside())
            ):
                self.aside += aside.encode()
                self._reasoned = self._reasoned or bool(part.reasoning or part.reasoning_content)
                generated = True
            if choice.token_ids:
                self.ids.extend(choice.token_ids)
                generated = True
            if choice.finish_reason:
                if choice.finish_reason not in _GOOD_ENDS:
                    raise InputError(f"the server broke the generation off ('{choice.finish_reason[:40]}')")
                self._ending = choice.finish_reason
        return generated

    def _read_unusual(self, data: bytes, error: Exception) -> bool:
        if data.strip() in (b"", b"[DONE]"):
            return False
        _refuse_report(data)
        raise InputError(f"the reply is not in OpenAI's form ({error}); it holds {data[:80]!r}")


def _refuse_report(data: bytes) -> None:
    """Raises InputError if this is no JSON object, or is a server's report of an error."""
    if parse_reply(data).get("object") == "error":
        raise InputError(f"the reply reports an error: {data[:1000].decode(errors='replace')}")


def _count(reported: int | None, least: int) -> int:
    return reported if reported is not None and least <= reported < 2**31 else UNKNOWN
