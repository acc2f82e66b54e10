"""Reads what a request to OpenAI's routes asks of one of our own language models."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from loadstone.sdk.errors import InputError
from loadstone.sdk.prompts import Message, text_of

_Tokens = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
_Stop = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
# To ignore one of these would be to answer another question than the one asked.
_UNSUPPORTED = (
    "tools",
    "functions",
    "logprobs",
    "logit_bias",
    "echo",
    "suffix",
    "presence_penalty",
    "frequency_penalty",
)


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class Body(msgspec.Struct):
    """Holds the keys that are obeyed or refused. Any other is ignored."""

    model: str | None = None
    messages: list[dict[str, Any]] | None = None
    prompt: str | list[str] | None = None
    max_tokens: _Tokens | None = None
    max_completion_tokens: _Tokens | None = None
    min_tokens: int | None = None
    ignore_eos: bool | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    stop: _Stop | Annotated[list[_Stop], msgspec.Meta(max_length=16)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    return_token_ids: bool | None = None
    n: int | None = None
    top_p: float | None = None
    response_format: dict[str, Any] | None = None
    tools: Any = None
    functions: Any = None
    logprobs: Any = None
    logit_bias: Any = None
    echo: Any = None
    suffix: Any = None
    presence_penalty: Any = None
    frequency_penalty: Any = None

    def __post_init__(self) -> None:
        unsupported = [key for key in _UNSUPPORTED if getattr(self, key)]
        if self.n not in (None, 1):
            unsupported.append("n")
        if self.temperature and self.top_p not in (None, 1):
            unsupported.append("top_p")
        if self.response_format and self.response_format.get("type") != "text":
            unsupported.append("response_format")
        if self.min_tokens and self.min_tokens != self.limit and not self.ignore_eos:
            raise InputError("`min_tokens` must equal `max_tokens`, or be left out")
        if unsupported:
            raise InputError(f"Loadstone's own language models do not take `{unsupported[0]}`. Leave it out")

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def exact(self) -> bool:
        return bool(self.ignore_eos or self.min_tokens)

    @property
    def stops(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or ()


def read_body(content: bytes | Mapping[str, Any]) -> Body:
    try:
        return msgspec.json.decode(content, type=Body) if isinstance(content, bytes) else msgspec.convert(content, Body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the request cannot be read: {error!s:.200}") from None


def text_messages(messages: Sequence[Message] | None) -> list[Message]:
    """Gives each message with its content as one text, which is what chat templates take."""
    if not messages:
        raise InputError("the request has no `messages`")
    for message in messages:
        content = message.get("content")
        if not isinstance(message.get("role"), str) or not isinstance(content, str | list | None):
            raise InputError("each message needs a `role`, and a `content` that is text or a list of parts")
        if isinstance(content, list) and not all(map(_is_text, content)):
            raise InputError(
                "a message holds an image or another part that is not text, and this model takes only text"
            )
    return [{**message, "content": text_of([message])} for message in messages]


def _is_text(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
