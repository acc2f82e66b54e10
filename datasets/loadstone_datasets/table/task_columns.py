"""Knows the columns that tables usually have for each task, and how each task's are scored."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from loadstone import Description, InputError, TableFile, read_lines
from loadstone_datasets.files.scored import USUAL_LABELS, Scorer
from loadstone_datasets.speech.word_errors import Transcripts
from loadstone_datasets.text.entities import TAG, Entities
from loadstone_datasets.text.similarity import Similarity

_TEXTS = ("text", "sentence")
_PAIRS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("query", "passage"),
    ("query", "document"),
    ("question", "sentence"),
)
_GRADES = ("score", "similarity", "relevance", *USUAL_LABELS)
# For each task that is not scored by class, the usual names of the column that it is scored against.
ANSWERS = {
    "embedder": _GRADES,
    "reranker": _GRADES,
    "token-classifier": ("tags", "ner_tags", *USUAL_LABELS),
    "speech": ("transcript", "transcription", *_TEXTS),
    "detector": (),
}
USUAL_NAMES = [*_TEXTS, *(name for pair in _PAIRS for name in pair)]
_PRINTED_LIST = re.compile(r"""\[['"].*['"]\]""", re.DOTALL)


def is_list_of_texts(path: Path, model: Description) -> bool:
    """Says whether the file has a text on each line, with neither a header nor columns."""
    if not (model.task and "text" in model.signature.inputs and path.name.lower().endswith((".txt", ".txt.gz"))):
        return False
    _, first = next(read_lines(path), (0, ""))
    return "\t" not in first and set(re.split(r"\s*[,;]\s*", first.lower())).isdisjoint(USUAL_NAMES)


def as_cell(line: str) -> str:
    return '"' + line.replace('"', '""') + '"' if line.strip() else ""


def usual_feeds(table: TableFile, model: Description, is_media: Callable[[str], bool]) -> dict[str, str | list[str]]:
    """Returns the columns that feed the model's inputs unasked, though they are named otherwise."""
    inputs = model.signature.all_inputs
    if model.task in ("speech", "detector") and len(inputs) == 1:
        media = list(filter(is_media, table.names))
        return dict.fromkeys(inputs, media[0]) if len(media) == 1 else {}
    if "text" not in inputs:
        return {}
    for names in _PAIRS:
        first, second = map(table.find, names)
        if first and second and "text_pair" in inputs:
            return {"text": first, "text_pair": second}
        if first and second and model.task == "embedder":
            return {"text": [first, second]}
    column = table.find("tokens", "words", *_TEXTS) if model.task == "token-classifier" else table.find(*_TEXTS)
    return {"text": column} if column else {}


def words_in(table: TableFile, column: str, rows: Sequence[int]) -> dict[int, list[str]]:
    """Reads cells that hold a list, a list in JSON, or words with spaces between them."""
    cells, is_json = table.cells(column), table.kind(column) == "lists"
    found = {}
    for row in rows:
        cell = cells[row].as_py() or ""
        try:
            listed = json.loads(cell) if isinstance(cell, str) and (is_json or _PRINTED_LIST.fullmatch(cell)) else cell
        except ValueError:
            raise InputError(
                f'{table.place(row)}: \'{column}\' is {cell[:40]!r}. Write a list as JSON, such as ["a", "b"].'
            ) from None
        if isinstance(listed, list):
            # A space inside a word would make two of it.
            found[row] = ["\N{NO-BREAK SPACE}".join(str(word).split()) or "\N{NO-BREAK SPACE}" for word in listed]
        else:
            found[row] = [word.decode() for word in str(listed).encode().split()]
    return found


def task_scorer(
    table: TableFile,
    model: Description,
    column: str | None,
    rows: Sequence[int],
    classes: Sequence[str],
    words: Mapping[int, Sequence[str]],
    warn: Callable[[str], None],
) -> Scorer | None:
    """`column` is the one to score against. A token classifier's input is in `words`."""
    if model.task in ("embedder", "reranker"):
        if column and column.lower() in USUAL_LABELS:
            warn(f"'{column}' is assumed to grow with how well a pair goes together. Class numbers may not.")
        return Similarity(_grades(table, column, rows) if column else None, warn, embeds=model.task == "embedder")
    if column and model.task == "speech":
        cells = table.cells(column)
        return Transcripts([str(cells[row].as_py() or "") for row in rows], warn)
    if column and model.task == "token-classifier":
        return Entities(_tags(table, column, classes, words), model.labels, warn)
    return None


def _grades(table: TableFile, column: str, rows: Sequence[int]) -> list[float]:
    grades = table.numbers(column)[rows].astype(np.float64)
    if not (finite := np.isfinite(grades)).all():
        raise InputError(
            f"{table.place(rows[int(finite.argmin())])}: '{column}' has no value. Fill it in, or remove the row."
        )
    return list(grades)


def _tags(table: TableFile, column: str, classes: Sequence[str], words: Mapping[int, Sequence[str]]) -> list[list[str]]:
    names = {str(number): name for number, name in enumerate(classes)}
    sentences = []
    for row, written in words_in(table, column, list(words)).items():
        tags = [names.get(tag, tag) for tag in written]
        if stray := [tag for tag in tags if not TAG.fullmatch(tag)]:
            raise InputError(
                f"{table.place(row)}: '{column}' holds {stray[0][:40]!r}, which is no tag such as `O` or `B-PER`. "
                "If the tags are numbers, list their names in order in dataset.classes."
            )
        if len(tags) != len(words[row]):
            raise InputError(
                f"{table.place(row)} has {len(words[row])} words and {len(tags)} tags. Give each word one."
            )
        sentences.append(tags)
    return sentences
