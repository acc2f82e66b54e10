"""Writes a generation as OpenAI's routes do, whole or as a stream of events."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

import orjson

from loadstone.protocols.openai_requests import Body


class ReplyWriter:
    def __init__(self, model: str, body: Body, input_tokens: int, *, chat: bool, uncached: bool) -> None:
        self._body, self._input_tokens, self._chat = body, input_tokens, chat
        chat_kind = "chat.completion.chunk" if body.stream else "chat.completion"
        self._heading = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_kind if chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._began = False
        self._details = {"prompt_tokens_details": {"cached_tokens": 0}} if uncached else {}

    def whole(self, text: str, ids: Sequence[int], ending: str) -> bytes:
        choice = self._choice(text, ids, ending)
        return orjson.dumps({**self._heading, "choices": [choice], "usage": self._usage(len(ids))})

    def event(self, text: str, ids: Sequence[int], ending: str | None = None) -> bytes:
        return _event({**self._heading, "choices": [self._choice(text, ids, ending)]})

    def last_events(self, text: str, ending: str, output_tokens: int) -> bytes:
        events = self.event(text, [], ending)
        if self._body.stream_options and self._body.stream_options.include_usage:
            events += _event({**self._heading, "choices": [], "usage": self._usage(output_tokens)})
        return events + b"data: [DONE]\n\n"

    def _choice(self, text: str, ids: Sequence[int], ending: str | None) -> dict[str, Any]:
        choice: dict[str, Any] = {"index": 0, "logprobs": None, "finish_reason": ending}
        if not self._chat:
            choice["text"] = text
        elif self._began:
            choice["delta"] = {"content": text}
        else:
            # The role goes with the first token, since some clients take any first chunk for that token.
            choice["delta" if self._body.stream else "message"] = {"role": "assistant", "content": text}
        self._began = True
        if self._body.return_token_ids:
            choice["token_ids"] = ids
        return choice

    def _usage(self, output_tokens: int) -> dict[str, Any]:
        return {
            "prompt_tokens": self._input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": self._input_tokens + output_tokens,
            **self._details,
        }


def error_event(message: str) -> bytes:
    return _event({"error": {"message": message.encode(errors="replace").decode(), "type": "server_error"}})


def _event(content: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(content)
