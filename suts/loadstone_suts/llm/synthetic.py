"""Defines a language model whose times are known, for checking the harness and for what-if studies."""

import time
from collections.abc import Iterator
from functools import cache
from itertools import cycle, product
from typing import Annotated

from pydantic import Field

from loadstone import Count, Description, Duration, GenerationRequest, LanguageModel, Options

_SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")
_END = _SPECIAL_TOKENS.index("</s>")


class SyntheticLlmOptions(Options):
    ttft: Duration = 0.02
    """The time from a request's getting a slot to its first token, whatever its prompt."""
    tpot: Duration = 0.002
    """The time for each later token."""
    slots: Annotated[Count, Field(le=512)] = 8
    """The most requests that run at once. They do not slow one another."""


class SyntheticLlm(LanguageModel):
    """Echoes the prompt token by token, at known times."""

    Options = SyntheticLlmOptions
    options: SyntheticLlmOptions
    may_cache_prompts = False

    def __init__(self, options: SyntheticLlmOptions) -> None:
        super().__init__(options)
        self.slots = options.slots

    def describe(self) -> Description:
        return Description(name="synthetic-llm", tokenizer_json=_tokenizer_json())

    def generate(self, request: GenerationRequest) -> Iterator[int]:
        due = time.perf_counter() + self.options.ttft
        for token in cycle(request.ids) if request.exact else (*request.ids, _END):
            # Times are absolute, so that one late wake-up delays no later token.
            time.sleep(max(0.0, due - time.perf_counter()))
            yield token
            due += self.options.tpot


@cache
def _tokenizer_json() -> str:
    """Makes a tokenizer in which each of some made-up words is one token, and other text a token for each byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    words = ["".join(letters) for letters in product("bdgklmnprst", "aeiou", repeat=2)]
    # The second spelling is of a word with the space before it.
    tokens = [
        *_SPECIAL_TOKENS,
        *sorted(pre_tokenizers.ByteLevel.alphabet()),
        *words,
        *(f"\u0120{word}" for word in words),
    ]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(_SPECIAL_TOKENS))
    return str(tokenizer.to_str())
