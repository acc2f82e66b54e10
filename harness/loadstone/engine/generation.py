"""Runs one request through a language model, and turns its tokens into text as they come."""

import operator
from collections.abc import Callable, Generator, Sequence
from itertools import islice

from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.language_model import GenerationRequest, LanguageModel

# What a tokenizer gives for the first bytes of a character.
_UNFINISHED = "\ufffd"


def check_fit(model: LanguageModel, input_tokens: int, output_tokens: int) -> None:
    if not input_tokens:
        raise InputError("the prompt has no tokens")
    if input_tokens + output_tokens > model.context:
        raise InputError(
            f"{input_tokens:,} input tokens and {output_tokens:,} of output are over the model's context of "
            f"{model.context:,}"
        )


def first_stop(text: str, stops: Sequence[str]) -> int | None:
    return min((text.index(stop) for stop in stops if stop in text), default=None)


class TextStream:
    """Gives the text that each token adds. It holds back half a character, and what may be the start of a stop."""

    def __init__(self, decode: Callable[[Sequence[int]], str], stops: Sequence[str] = ()) -> None:
        self.ids: list[int] = []
        self.stopped = False
        self._decode, self._stops = decode, stops
        # A token's text may depend on the one before, so decoding starts a piece before those that are not yet text.
        self._start = self._decoded = 0
        self._held = ""

    def add(self, token: int) -> str:
        self.ids.append(token)
        new = self._undecoded()
        if not new or new.endswith(_UNFINISHED):
            return ""
        self._start, self._decoded = self._decoded, len(self.ids)
        text = self._until_stop(self._held + new)
        free = len(text) if self.stopped else len(text) - self._possible_stop(text)
        self._held = text[free:]
        return text[:free]

    def rest(self) -> str:
        """Give what is still held, once no more tokens will come."""
        return "" if self.stopped else self._until_stop(self._held + self._undecoded())

    def _undecoded(self) -> str:
        known = self._decode(self.ids[self._start : self._decoded])
        return self._decode(self.ids[self._start :])[len(known) :]

    def _until_stop(self, text: str) -> str:
        end = first_stop(text, self._stops)
        self.stopped = end is not None
        return text[:end]

    def _possible_stop(self, text: str) -> int:
        """Count the last characters that begin a stop."""
        return max((size for stop in self._stops for size in range(len(stop)) if text.endswith(stop[:size])), default=0)


class Reply:
    def __init__(self, model: LanguageModel, request: GenerationRequest, stops: Sequence[str] = ()) -> None:
        self._model, self._request = model, request
        self._stream = TextStream(model.decode, stops)
        self.ids, self.rest = self._stream.ids, self._stream.rest

    def pieces(self) -> Generator[str, None, None]:
        """Yield each token's text, which may be empty. Closing this ends the model's work on the request."""
        tokens = self._model.generate(self._request)
        try:
            for token in islice(tokens, self._request.output_tokens):
                yield self._stream.add(_token_id(token))
                if self._stream.stopped:
                    return
        finally:
            if isinstance(tokens, Generator):
                tokens.close()
        if not self.ids:
            raise RunError("the model generated no token")

    @property
    def ending(self) -> str:
        return "length" if len(self.ids) == self._request.output_tokens and not self._stream.stopped else "stop"


def _token_id(token: int) -> int:
    try:
        return operator.index(token)
    except TypeError:
        raise RunError(f"the model's `generate` gave {token!r:.60}, but must yield one token's id at a time") from None
