"""Defines the `conll` plugin."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadstone import Arrays, Count, Dataset, Description, InputError, InputFile, Options, fingerprint, read_lines
from loadstone_datasets.spread import spread
from loadstone_datasets.text.entities import TAG, Entities
from loadstone_datasets.text.overlong import warn_of_overlong


class Sentence(NamedTuple):
    line: int
    words: list[str]
    tags: list[str]

    @property
    def text(self) -> bytes:
        return " ".join(self.words).encode()


class ConllOptions(Options):
    path: InputFile
    """A line for each word, with the word first and its tag last. A blank line ends a sentence."""
    limit: Count | None = None
    """Use this many sentences, spread evenly over the file."""


class Conll(Dataset):
    """Named entities in CoNLL's layout, scored by F1 over whole entities. A sample is a sentence."""

    Options = ConllOptions
    options: ConllOptions
    metrics = Entities.metrics
    outputs = Entities.outputs
    json_outputs = True

    def open(self, model: Description) -> None:
        self._sentences = spread(_read_sentences(self.options.path), self.options.limit, "sentences", self.warn)
        self._scorer = Entities([sentence.tags for sentence in self._sentences], model.labels, self.warn)
        warn_of_overlong(model, ((sentence.text,) for sentence in self._sentences), self.locate, self.warn)

    def __len__(self) -> int:
        return len(self._sentences)

    def sample(self, index: int) -> Arrays:
        return {"text": np.array([self._sentences[index].text], object)}

    def locate(self, index: int) -> str:
        return f"{self.options.path}:{self._sentences[index].line}"

    def reply(self, index: int, outputs: Arrays) -> bytes:
        return self._scorer.reply(index, outputs)

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        return self._scorer.score(replies)

    def fingerprint(self) -> str:
        return fingerprint([[sentence.words, sentence.tags] for sentence in self._sentences])


def _read_sentences(path: Path) -> list[Sentence]:
    sentences: list[Sentence] = []
    previous = -1
    for number, line in read_lines(path, strip=False):
        # Split as bytes, since a word may be a space that only Unicode knows.
        word, *others = [field.decode() for field in line.encode().split()]
        is_tagged = bool(others and TAG.fullmatch(others[-1]))
        if word == "-DOCSTART-" or (word == "#" and not is_tagged):
            continue
        if not is_tagged:
            raise InputError(
                f"{path}:{number}: the line is {line.strip()[:60]!r}, but needs a word first and a tag last, such as "
                "`O` or `B-PER`, with spaces or tabs between. Mend it, or set dataset.kind: table."
            )
        # Blank lines are not read, so they show as a gap.
        if number != previous + 1:
            sentences.append(Sentence(number, [], []))
        sentences[-1].words.append(word)
        sentences[-1].tags.append(others[-1])
        previous = number
    if not sentences:
        raise InputError(f"{path} has no sentences. Give a line for each word, with its tag.")
    return sentences
