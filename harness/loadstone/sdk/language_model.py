"""Defines what a model plugin that generates tokens implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from loadstone.sdk.model import Model
from loadstone.sdk.prompts import Message, text_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    # The prompt, with any chat template.
    ids: Sequence[int]
    # The most tokens that will be read.
    output_tokens: int
    # Whether to go on past an end token, so that there are no fewer either.
    exact: bool = False
    # 0 asks for the likeliest token each time.
    temperature: float = 0.0


class LanguageModel(Model, ABC):
    """Streams tokens. Override `generate`, and `describe` to give `tokenizer_json`. Everything else is optional."""

    # How many requests may be in `generate` at once, each on a thread of its own. The others wait their turn.
    slots: int = 1
    # The most tokens of a prompt and its reply together. Both of these are read after `resources`.
    context: int = 1 << 20
    # False if nothing of one request is kept for another. Results then need no warning about repeated prompts.
    may_cache_prompts: bool = True

    @abstractmethod
    def generate(self, request: GenerationRequest) -> Iterator[int]:
        """Yield each token's id as soon as it is known, the end token's too. It is closed once no more are wanted."""

    def encode(self, text: str) -> Sequence[int]:
        return self._described_tokenizer.encode(text).ids

    def encode_chat(self, messages: Sequence[Message]) -> Sequence[int]:
        """Override to apply a chat template. Raise InputError for messages that it refuses."""
        return self.encode(text_of(messages))

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text, without special tokens."""
        return self._described_tokenizer.decode(list(ids), skip_special_tokens=True)

    @cached_property
    def _described_tokenizer(self) -> "Tokenizer":
        tokenizer = self.describe().load_tokenizer()
        # A saved tokenizer may cut or pad every text to one length.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
