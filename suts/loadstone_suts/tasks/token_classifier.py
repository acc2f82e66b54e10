"""Defines the `token-classifier` task, which tags each word of a text."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError, Signature
from loadstone_suts.runtimes.network import Head
from loadstone_suts.tasks.processors import read_tokenizer
from loadstone_suts.tasks.text import TEXT, TextTask

# The tag of a word that was cut off, or that gave no tokens.
_OUTSIDE = "O"


class TokenClassifier(TextTask):
    """Any transformers checkpoint that tags tokens, as for named entities. A word takes its first piece's tag."""

    task = "token-classifier"
    head = Head(
        name="tagging head",
        auto_class="AutoModelForTokenClassification",
        architectures=("ForTokenClassification",),
        suggestion="dslim/bert-base-NER",
        by_token=True,
    )

    def signature(self) -> Signature:
        """Spaces separate the words of `text`, and likewise their `tags`."""
        return Signature(inputs={"text": TEXT}, outputs={"tags": TEXT})

    def encode(self, batch: Arrays) -> Any:
        words = [[word.decode() for word in text.split()] or [""] for text in batch["text"]]
        return self.tokenizer(words, is_split_into_words=True, truncation=True, max_length=self.longest)

    def finish(self, outputs: Sequence[NDArray[Any]], encoded: Any, batch: Arrays) -> Arrays:
        lines = []
        for row, (logits, text) in enumerate(zip(outputs, batch["text"], strict=True)):
            first: dict[int | None, int] = {}
            for word, number in zip(encoded.word_ids(row), logits.argmax(axis=1).tolist(), strict=True):
                first.setdefault(word, number)
            tags = [self._tag(first[word]) if word in first else _OUTSIDE for word in range(len(text.split()))]
            lines.append(" ".join(tags).encode())
        return {"tags": np.array(lines, object)}

    @cached_property
    def tokenizer(self) -> Any:
        # Without the space, a byte-level tokenizer would take each word for the middle of one.
        tokenizer = read_tokenizer(self.checkpoint, truncation_side="right", add_prefix_space=True)
        if not tokenizer.is_fast:
            raise InputError(
                f"the tokenizer of {self.options.name} cannot say which word a token is from. "
                "Choose a checkpoint that has a tokenizer.json."
            )
        return tokenizer

    def _tag(self, number: int) -> str:
        return self._names.get(number, f"LABEL_{number}")

    @cached_property
    def _names(self) -> dict[int, str]:
        return {number: "_".join(name.split()) or _OUTSIDE for number, name in self.labels().items()}
