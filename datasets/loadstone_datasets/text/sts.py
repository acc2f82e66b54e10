"""Defines the `sts` plugin."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadstone import Arrays, Count, Dataset, Description, InputError, InputFile, Options, fingerprint, read_lines
from loadstone_datasets.spread import spread
from loadstone_datasets.text.overlong import warn_of_overlong
from loadstone_datasets.text.similarity import Similarity

# Where the score and the two sentences are on a line of the original files, which have no header.
_ORIGINAL_FIELDS = (4, 5, 6)
_GLUE_FIELDS = ("score", "sentence1", "sentence2")
_QUOTED = re.compile(r'"([^"]|"")*"')


class Pair(NamedTuple):
    line: int
    grade: float
    texts: tuple[bytes, bytes]


class StsOptions(Options):
    path: InputFile
    """A tab-separated file of the STS benchmark, in its own layout or in GLUE's."""
    limit: Count | None = None
    """Use this many pairs, spread evenly over the file."""


class Sts(Dataset):
    """Pairs of sentences with graded similarity, scored by Spearman's correlation. A sample is a pair."""

    Options = StsOptions
    options: StsOptions
    json_outputs = True

    def open(self, model: Description) -> None:
        self._pairs = spread(_read_pairs(self.options.path), self.options.limit, "pairs", self.warn)
        self._embeds = model.task != "reranker" and len(model.signature.all_inputs) != 2
        self._scorer = Similarity([pair.grade for pair in self._pairs], self.warn, embeds=self._embeds)
        self.metrics, self.outputs = self._scorer.metrics, self._scorer.outputs
        warn_of_overlong(model, (pair.texts for pair in self._pairs), self.locate, self.warn)

    def __len__(self) -> int:
        return len(self._pairs)

    def sample(self, index: int) -> Arrays:
        texts = np.array(self._pairs[index].texts, object)
        return {"text": texts} if self._embeds else {"text": texts[:1], "text_pair": texts[1:]}

    def locate(self, index: int) -> str:
        return f"{self.options.path}:{self._pairs[index].line}"

    def reply(self, index: int, outputs: Arrays) -> bytes:
        return self._scorer.reply(index, outputs)

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        return self._scorer.score(replies)

    def fingerprint(self) -> str:
        return fingerprint([[pair.grade, *(text.decode() for text in pair.texts)] for pair in self._pairs])


def _read_pairs(path: Path) -> list[Pair]:
    # The files hold stray quote marks, so a CSV reader would join lines.
    rows = [(number, line.split("\t")) for number, line in read_lines(path, strip=False)]
    quoting = [field for _, fields in rows for field in fields if '"' in field]
    if all(map(_QUOTED.fullmatch, quoting)) and any('""' in field for field in quoting):
        # A spreadsheet has saved it.
        rows = [(number, list(map(_unquoted, fields))) for number, fields in rows]
    places = _ORIGINAL_FIELDS
    if rows and set(_GLUE_FIELDS) <= set(header := [field.strip() for field in rows[0][1]]):
        score, first, second = map(header.index, _GLUE_FIELDS)
        places, rows = (score, first, second), rows[1:]
    if not rows:
        raise InputError(f"{path} has no pairs. Name a file of the STS benchmark, such as sts-test.csv.")
    return [_pair(path, number, fields, places) for number, fields in rows]


def _pair(path: Path, number: int, fields: list[str], places: tuple[int, int, int]) -> Pair:
    if len(fields) <= max(places):
        raise InputError(
            f"{path}:{number} has {len(fields)} tab-separated field(s), and needs {max(places) + 1}. Mend the line "
            "or, for a table with the columns sentence1, sentence2 and score, set dataset.kind: table."
        )
    written, first, second = (fields[place].strip() for place in places)
    try:
        grade = float(written.replace(",", "."))
    except ValueError:
        grade = math.nan
    if not math.isfinite(grade):
        raise InputError(f"{path}:{number}: the score is {written[:40]!r}. Write a number, or remove the line.")
    if not (first and second):
        raise InputError(f"{path}:{number}: a sentence is empty. Fill it in, or remove the line.")
    return Pair(number, grade, (first.encode(), second.encode()))


def _unquoted(field: str) -> str:
    return field[1:-1].replace('""', '"') if '"' in field else field
