"""Defines the base of the data sets in which each sample is one question with a known answer."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from loadstone import Count, Description, InputError, InputPath, Metric, Turn
from loadstone_datasets.prompts.lengths import Tokens
from loadstone_datasets.prompts.rows import Row
from loadstone_datasets.prompts.scored import AgreementOptions, ScoredPrompts
from loadstone_datasets.prompts.vocabulary import TokenizerName, Vocabulary
from loadstone_datasets.spread import spread


class QuestionOptions(AgreementOptions):
    path: InputPath
    output_tokens: Tokens
    limit: Count | None = None
    """Uses only this many samples, spread evenly over the data."""
    tokenizer: TokenizerName | None = None
    """A model on the hub, a folder or a tokenizer.json. Else the served model's, if it is on this machine."""


@dataclass(frozen=True, slots=True)
class Question:
    place: str
    prompt: str
    answer: str


class Questions(ScoredPrompts):
    options: QuestionOptions
    metrics: tuple[Metric | str, ...] = (Metric("exact_match", better="higher"),)

    @abstractmethod
    def read(self) -> Iterable[Question]: ...

    def open(self, model: Description) -> None:
        self.tokenizer = Vocabulary(self.options.tokenizer, model).tokenizer
        self.questions = spread(list(self.read()), self.options.limit, "samples", self.warn)
        if not self.questions:
            raise InputError(f"{self.options.path} holds no samples. Add some.")
        self.read_earlier()

    def __len__(self) -> int:
        return len(self.questions)

    def conversation(self, index: int) -> list[Turn]:
        messages = [{"role": "user", "content": self.questions[index].prompt}]
        return [Turn(messages, self.options.output_tokens, body={"temperature": 0})]

    def locate(self, index: int) -> str:
        return self.questions[index].place

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.options.output_tokens).encode())
        for question in self.questions:
            digest.update(repr((question.prompt, question.answer)).encode())
        return digest.hexdigest()


def required_text(row: Row, *names: str) -> str:
    """Returns the value under the first of these names that the row has."""
    if (key := row.key(*names)) is None:
        raise row.error(f"there is no '{names[0]}' among {list(row.values)!s:.200}. Add it, or rename a column.")
    value = row.values[key]
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise row.error(f"'{key}' is {value!r:.60}. Write text, or remove the row.")
    return str(value)
