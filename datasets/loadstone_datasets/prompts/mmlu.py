"""Asks MMLU's questions of four choices, as the `mmlu` data set."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from loadstone import InputError, InputPath, TableFile
from loadstone_datasets.prompts.formats import read_rows
from loadstone_datasets.prompts.lengths import Tokens
from loadstone_datasets.prompts.questions import Question, QuestionOptions, Questions, required_text
from loadstone_datasets.prompts.rows import Row
from loadstone_datasets.prompts.scored import Mark, after_reasoning

_LETTERS = ("A", "B", "C", "D")
_COLUMNS = ("question", *_LETTERS, "answer")
_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".json")
_USUAL_SHOTS = 5
# A letter that is followed by a word in lower case may be the article, or the subject of a sentence.
_LETTER = r"[\s*$(\[]*([A-D])(?![\w'])"
_NO_ARTICLE = r"(?<!A(?= (?!because|since|as )[a-z]))"
_OPENING = re.compile(rf"{_LETTER}(?! +[a-z])")
_ANSWER = re.compile(
    rf"(?:(?i:answer)\**(?: is)?\**:?(?i: option| choice)?|\\boxed\{{(?:\\text\w*\{{)?){_LETTER}{_NO_ARTICLE}"
)
_OPTION = re.compile(rf"(?i:option|choice)\**(?: is)?\**:?{_LETTER}{_NO_ARTICLE}")


class MmluOptions(QuestionOptions):
    path: InputPath
    """The folder that holds `test` and `dev`, a folder of subjects' files, or one file."""
    output_tokens: Tokens = 32
    """The most tokens of a reply. A model that reasons first needs far more."""
    shots: Annotated[int, Field(ge=0, le=_USUAL_SHOTS)] | None = None
    """How many worked examples from `dev` come before a question. Without it, 5 if there is a `dev`."""


@dataclass(frozen=True)
class _Item:
    place: str
    subject: str
    text: str
    letter: str


class Mmlu(Questions):
    """Multiple-choice questions for a language model, scored by the letter that each reply gives."""

    Options = MmluOptions
    options: MmluOptions

    def read(self) -> Iterator[Question]:
        tests, worked_files = _files(self.options.path)
        examples = cache(lambda: self._items(worked_files))
        items = self._items(tests)
        shots = _USUAL_SHOTS if self.options.shots is None else self.options.shots
        if self.options.shots is None and not examples():
            shots = 0
            self.warn("No `dev` files lie beside the questions, so they are asked with no worked examples.")
        worked: dict[str, list[_Item]] = {}
        for example in examples() if shots else ():
            worked.setdefault(example.subject, []).append(example)
        for item in items:
            own = worked.get(item.subject, [])[:shots]
            if len(own) < shots:
                raise InputError(
                    f"{item.place}: `dev` has {len(own)} worked examples of '{item.subject}', not {shots}. "
                    "Add them, or lower dataset.shots."
                )
            heading = f"These questions are about {item.subject}. Reply with the letter of the right choice."
            parts = [heading, *(f"{each.text} {each.letter}" for each in own), item.text]
            yield Question(item.place, "\n\n".join(parts), item.letter)

    def mark(self, index: int, text: str) -> Mark:
        expected, answer = self.questions[index].answer, chosen_letter(after_reasoning(text))
        return Mark(expected, answer, answer == expected)

    def _items(self, files: list[Path]) -> list[_Item]:
        return [_item(file, row) for file in files for row in self._rows(file)]

    def _rows(self, file: Path) -> Iterator[Row]:
        if file.suffix.lower() in (".csv", ".tsv"):
            # The original files have no header, and a first question can look like one.
            table = TableFile(file, header_line=0)
            rows = list(zip(*(table.cells(name).to_pylist() for name in table.names), strict=True))
            if len(table.names) == len(_COLUMNS) and str(rows[0][-1]).upper() in _LETTERS:
                return (
                    Row(table.place(row), dict(zip(_COLUMNS, cells, strict=True))) for row, cells in enumerate(rows)
                )
        return read_rows(file, ["question", "answer"], None, self.warn)


def chosen_letter(text: str) -> str | None:
    """Finds the letter that opens the reply, or else the first that it calls the answer."""
    found = _OPENING.match(text) or _ANSWER.search(text) or _OPTION.search(text)
    return found[1] if found else None


def _files(path: Path) -> tuple[list[Path], list[Path]]:
    """Finds the files of questions, and those of worked examples."""
    if (path / "test").is_dir():
        path = path / "test"
    folder = path.parent if path.is_file() else path
    # The hub keeps every split in one folder, and names each file after its split.
    tests = [path] if path.is_file() else _tables(folder, "test-*") or _tables(folder, "[!.]*")
    return tests, _tables(folder, "dev-*") or _tables(folder.parent / "dev", "[!.]*")


def _tables(folder: Path, pattern: str) -> list[Path]:
    return sorted(file for file in folder.glob(pattern) if file.suffix.lower() in _SUFFIXES)


def _item(file: Path, row: Row) -> _Item:
    if row.key("question") is None:
        raise row.error(
            "there is no 'question'. Keep only rows of a question, four choices and a letter, or add a header that "
            f"names {', '.join(_COLUMNS)}."
        )
    question, answer = required_text(row, "question"), required_text(row, "answer").strip().upper()
    choices = row.nested("choices") or [required_text(row, letter) for letter in _LETTERS]
    if not isinstance(choices, list) or len(choices) != len(_LETTERS):
        raise row.error(f"'choices' is {choices!r:.60}. Write a list of four.")
    # Copies on the Hugging Face hub count the choices from 0.
    letter = dict(zip("0123", _LETTERS, strict=True)).get(answer, answer)
    if letter not in _LETTERS:
        raise row.error(f"the answer is {answer!r:.40}. Write a letter from A to D, or a number from 0 to 3.")
    subject = str(row.get("subject") or re.sub(r"_(test|dev|val)$", "", file.stem)).replace("_", " ")
    lines = [question, *(f"{name}. {choice}" for name, choice in zip(_LETTERS, choices, strict=True)), "Answer:"]
    return _Item(row.place, subject, "\n".join(lines), letter)
