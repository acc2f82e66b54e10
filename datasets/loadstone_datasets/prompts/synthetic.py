"""Makes up conversations of exact lengths, as the `synthetic-prompts` data set."""

import secrets
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from loadstone import Count, Description, Duration, Options, Prompts, Turn
from loadstone_datasets.prompts.filler import FRESH_WORDS, Filler
from loadstone_datasets.prompts.lengths import Length, Tokens, draw
from loadstone_datasets.prompts.vocabulary import TokenizerName, Vocabulary

_MOST_TURNS_IN_ALL = 10_000_000


class Prefix(Options):
    tokens: Tokens
    """Its length, which is part of `input_tokens`."""
    count: Count = 1
    """How many different prefixes there are. The conversations are shared equally among them."""


class SyntheticPromptsOptions(Options):
    input_tokens: Length = 512
    """A message's length, with any prefix and without the chat template: a number, `{mean, stdev}` or `{min, max}`."""
    output_tokens: Length = 128
    """The exact length to ask of each reply, in the same forms."""
    prefix: Prefix | None = None
    """Text that conversations start with in common, such as `{tokens: 256, count: 4}`. Without it they share none."""
    turns: Count = 1
    """The requests in each conversation. Each carries the earlier messages and the server's replies."""
    think_time: Duration = 0.0
    """The wait from a reply to its conversation's next turn."""
    tokenizer: TokenizerName | None = None
    """A model on the hub, a folder or a tokenizer.json. Else the served model's, if it is on this machine."""
    count: Count = 1024
    """The number of conversations whose lengths are drawn. Their text is new at every send."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same lengths."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.count * self.turns > _MOST_TURNS_IN_ALL:
            raise ValueError(f"count times turns is over {_MOST_TURNS_IN_ALL:,}. Lower count: text never repeats.")
        if self.prefix is None:
            return self
        length = self.input_tokens
        shortest = length if isinstance(length, int) else length.min or length.mean or 0
        if shortest <= self.prefix.tokens:
            raise ValueError(
                f"a prefix of {self.prefix.tokens:,} tokens leaves no room in a prompt of {shortest:,}, since "
                f"input_tokens includes it. For {shortest:,} more, set input_tokens to "
                f"{self.prefix.tokens + shortest:,}."
            )
        if self.prefix.count > self.count:
            raise ValueError(
                f"{self.count:,} conversations cannot use {self.prefix.count:,} prefixes. Raise count, "
                "or lower prefix.count."
            )
        return self


class SyntheticPrompts(Prompts):
    """Generated prompts of exact lengths in tokens, which share no prefix unless asked to."""

    Options = SyntheticPromptsOptions
    options: SyntheticPromptsOptions
    generated = True

    def open(self, model: Description) -> None:
        options = self.options
        self.think_time = options.think_time
        vocabulary = Vocabulary(options.tokenizer, model)
        self.tokenizer, self._words = vocabulary.tokenizer, vocabulary.words()
        self._shared = options.prefix.tokens if options.prefix else 0
        self._prefix_count = options.prefix.count if options.prefix else 0
        for_inputs, for_outputs = np.random.default_rng(options.seed).spawn(2)
        shape = (options.count, options.turns)
        self._inputs = draw(options.input_tokens, shape, for_inputs, least=self._shared + 1)
        self._outputs = draw(options.output_tokens, shape, for_outputs)
        if (short := np.mean(self._inputs[:, 0] - self._shared < FRESH_WORDS // 2)) > 0.01:
            self.warn(
                f"{short:.0%} of the prompts have under {FRESH_WORDS // 2} tokens of their own, so some may repeat "
                "and be found in the server's cache. Raise dataset.input_tokens."
            )
        self.begin_trial(secrets.randbits(64))

    def begin_trial(self, salt: int) -> None:
        """Makes new prefixes, which are the same in every worker that is given this salt."""
        seed = [self.options.seed, salt]
        self._filler = Filler(self._words, int(self._inputs.max()), self._prefix_count, seed)

    def __len__(self) -> int:
        return self.options.count

    def conversation(self, index: int) -> list[Turn]:
        turns = []
        shared = self._shared
        for length, output in zip(self._inputs[index].tolist(), self._outputs[index].tolist(), strict=True):
            text = self._filler.fresh(length - shared)
            if shared:
                text = f"{self._filler.passage(index % self._prefix_count, shared)} {text}"
            turns.append(Turn([{"role": "user", "content": text}], output, True, length, shared))
            # Only the first turn starts with the prefix.
            shared = 0
        return turns
