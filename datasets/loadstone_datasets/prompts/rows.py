"""Holds one entry of a file of prompts, and finds its values by the names that they usually have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson

from loadstone import InputError
from loadstone_datasets.prompts.lengths import MOST_TOKENS

# In each, an earlier name wins.
PROMPT_KEYS = ("prompt", "instruction", "question", "query", "problem", "text", "text_input", "input", "sentence")
CONVERSATION_KEYS = ("messages", "conversations", "conversation", "turns", "items")
EXACT_KEYS = ("output_tokens", "output_length", "GeneratedTokens")
CEILING_KEYS = ("max_completion_tokens", "max_tokens")
INPUT_LENGTH_KEYS = ("input_length", "ContextTokens")


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@dataclass(frozen=True, slots=True)
class Row:
    # The file and the line, for messages.
    place: str
    values: Mapping[str, Any]

    def key(self, *names: str) -> str | None:
        """Returns the key with the first of these names that one has, whatever its case, spaces and punctuation."""
        own = {folded(key): key for key in self.values}
        for name in names:
            if name in self.values:
                return name
            if folded(name) in own:
                return own[folded(name)]
        return None

    def get(self, *names: str) -> Any:
        key = self.key(*names)
        return None if key is None else self.values[key]

    def nested(self, *names: str) -> Any:
        """Returns a list or an object, which a CSV file holds as JSON text."""
        value = self.get(*names)
        if not isinstance(value, str):
            return value
        try:
            return orjson.loads(value) if value.strip() else None
        except orjson.JSONDecodeError as error:
            raise self.error(f"'{self.key(*names)}' is not JSON ({error.msg}). Write it as JSON.") from error

    def tokens(self, *names: str, least: int = 1) -> int | None:
        """Returns the first of these lengths that is filled in."""
        for name in names:
            if (value := self.get(name)) is None:
                continue
            if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value.strip()):
                value = int(value)
            if type(value) not in (int, float) or not least <= value <= MOST_TOKENS or value % 1:
                raise self.error(
                    f"'{self.key(name)}' is {value!r:.40}. Write a whole number from {least} to {MOST_TOKENS:,}."
                )
            return int(value)
        return None

    def error(self, text: str) -> InputError:
        return InputError(f"{self.place}: {text}")
