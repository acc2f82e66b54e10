"""Asks for generated text on OpenAI's routes, as the protocols `openai-chat` and `openai-completions`."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import orjson
from pydantic import JsonValue, field_validator

from loadstone.protocols.openai_replies import Generation
from loadstone.protocols.openai_server import OpenAiOptions, OpenAiServer
from loadstone.sdk.errors import InputError
from loadstone.sdk.prompts import Message, Turn, text_of
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Request
from loadstone.sdk.signature import Arrays, Signature
from loadstone.trial.fault import UNKNOWN

_LIMIT_KEYS = ("max_tokens", "max_completion_tokens")
# The ways to keep a server from ending before the limit. The last is for one that refuses all of them.
_HOLDS: tuple[Callable[[int], dict[str, Any]], ...] = (
    lambda tokens: {"ignore_eos": True, "min_tokens": tokens},
    lambda tokens: {"ignore_eos": True},
    lambda tokens: {"generation_config": json.dumps({"min_new_tokens": tokens, "max_new_tokens": tokens})},
    lambda tokens: {},
)
_HOLD_KEYS = {"ignore_eos", "min_tokens", "generation_config"}
_REFUSALS = (400, 422)
# A word that is one token, so that the rest of the server's count is its template.
_PROBE_WORD = "the"
_PROBE_TOKENS = 2


class GenerationOptions(OpenAiOptions):
    stream: bool = True
    """For `openai-chat` and `openai-completions`: ask for a stream. Without one, there is no TTFT or TPOT."""

    @field_validator("body")
    @classmethod
    def _one_limited_choice(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if body.get("n", 1) != 1:
            raise ValueError("the tokens of several choices cannot be timed apart. Remove `n`.")
        for key in body.keys() & _LIMIT_KEYS:
            if type(limit := body[key]) is not int or not 0 < limit < 2**31:
                raise ValueError(f"'{key}' is {limit!r}. Write a whole number from 1, or set dataset.output_tokens.")
        return body


@dataclass(frozen=True)
class _Dialect:
    """Holds the spellings in which servers differ. Some refuse any key that they do not know."""

    limit_key: str = _LIMIT_KEYS[0]
    asks_for_usage: bool = True
    hold: Callable[[int], dict[str, Any]] = _HOLDS[0]


class OpenAiGeneration(OpenAiServer):
    """Makes a request of each turn of a conversation. A `Generation` reads the reply as it comes."""

    Options = GenerationOptions
    options: GenerationOptions
    tensors = False

    def __init__(self, options: GenerationOptions, path: str | None = None) -> None:
        super().__init__(options, path)
        self._dialect = _Dialect()
        self._given_limit: Any = next((options.body[key] for key in _LIMIT_KEYS if key in options.body), None)
        # What the server adds to a lone message, if it counts tokens.
        self.template_tokens: int | None = None
        # The requests that it took to find the dialect.
        self.probes = 0
        # Whether requests ask for the ids of their tokens.
        self.token_ids = False
        # Whether a reply that stops with no text is a wrong answer, and not a failure.
        self.accepts_silence = False

    def signature(self, ask: Ask, described: Signature) -> Signature:
        """Finds the server's dialect, by asking for two tokens in each until one is not refused."""
        usage_choices = (True, False) if self.options.stream else (True,)
        for asks_for_usage, limit_key, hold in product(usage_choices, _LIMIT_KEYS, _HOLDS):
            self._dialect = _Dialect(limit_key, asks_for_usage, hold)
            status, reply = self._probe(ask)
            if status not in _REFUSALS:
                break
        if status in (*_REFUSALS, 404):
            said = " ".join(reply[:400].decode(errors="replace").split())
            raise InputError(
                f"it refused a request to {self.path.partition('?')[0]} for '{self.model}' (HTTP {status}: {said}). "
                f"{self.listing()} Check the URL, --model and nodes.body.".replace("  ", " ")
            )
        # Any other fault is reported when the first real sample meets it.
        with suppress(InputError):
            if (tokens := self._read_probe(reply).counts()[0]) != UNKNOWN:
                self.template_tokens = tokens - 1
        return Signature()

    def gives_token_ids(self, ask: Ask) -> bool:
        """Tries the key that vLLM, SGLang and our nodes take. Later requests have it only if `token_ids` is set."""
        self.token_ids = True
        status, reply = self._probe(ask)
        self.token_ids = False
        with suppress(InputError):
            return status == 200 and bool(self._read_probe(reply).ids)
        return False

    def limited(self, turn: Turn) -> Turn:
        """Gives the turn with any limit that `nodes.body` sets."""
        return replace(turn, output_tokens=self._given_limit) if self._given_limit else turn

    def request(self, messages: Sequence[Message], turn: Turn) -> Request:
        """`messages` are the whole conversation so far, the turn's own included."""
        dialect, options = self._dialect, self.options
        body = {"model": self.model, **turn.body, **self._prompt(messages), "stream": options.stream}
        if not self._given_limit:
            body[dialect.limit_key] = turn.output_tokens
        if turn.exact and _HOLD_KEYS.isdisjoint(options.body):
            body |= dialect.hold(turn.output_tokens)
        if options.stream and dialect.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if self.token_ids:
            body["return_token_ids"] = True
        return self.path, JSON_HEADERS, orjson.dumps(body | options.body)

    def encode(self, sample: Arrays) -> Request:
        turn = Turn([{"role": "user", "content": sample["text"][0].decode()}], _PROBE_TOKENS, exact=True)
        return self.request(turn.messages, self.limited(turn))

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        generation = Generation(0)
        generation.read_whole(body)
        return outputs_of(generation)

    @abstractmethod
    def _prompt(self, messages: Sequence[Message]) -> dict[str, Any]: ...

    def _probe(self, ask: Ask) -> tuple[int, bytes]:
        path, _, body = self.encode({"text": np.array([_PROBE_WORD.encode()], object)})
        self.probes += 1
        return ask("POST", path, body)

    def _read_probe(self, reply: bytes) -> Generation:
        generation = Generation(self._given_limit or _PROBE_TOKENS)
        if self.options.stream:
            generation.feed(reply, 0)
        else:
            generation.read_whole(reply)
        return generation


class OpenAiChat(OpenAiGeneration):
    """Sends conversations to an OpenAI-style chat route, and times the tokens that come back."""

    route = "/chat/completions"

    def _prompt(self, messages: Sequence[Message]) -> dict[str, Any]:
        return {"messages": messages}


class OpenAiCompletions(OpenAiGeneration):
    """Sends plain text to an OpenAI-style completions route, and times the tokens that come back."""

    route = "/completions"

    def _prompt(self, messages: Sequence[Message]) -> dict[str, Any]:
        for message in messages:
            content = message.get("content")
            if isinstance(content, list) and any(part.get("type") != "text" for part in content):
                raise InputError("it holds an image or another part that is not text. Use nodes.protocol: openai-chat")
        return {"prompt": text_of(messages)}


def outputs_of(generation: Generation) -> Arrays:
    """Gives a finished reply's `text`, and any `token_ids`. Raises InputError if it did not end well."""
    generation.check_end()
    outputs = {"text": np.array([bytes(generation.answer)], object)}
    if generation.ids:
        outputs["token_ids"] = np.array([generation.ids], "<i4")
    return outputs
