"""Reads a SQuAD file, in its own nested layout or in Hugging Face's flat one."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, JsonValue, ValidationError

from loadstone import InputError, TableFile

# MLPerf splits on just these, so a no-break space stays inside its word.
_WORD = re.compile("[^ \t\r\n\u202f]+")
_TABLE_SUFFIXES = {".parquet", ".csv", ".tsv"}
_FLAT_KEYS = ("id", "question", "context", "answers")
_DOWNLOAD = "`loadstone data squad` downloads the SQuAD v1.1 dev set."


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    context: tuple[str, ...]
    answers: tuple[str, ...]


class _Answer(BaseModel, coerce_numbers_to_str=True):
    text: str


class _Entry(BaseModel, coerce_numbers_to_str=True):
    id: str
    question: str
    answers: list[_Answer]
    is_impossible: bool = False


class _Paragraph(BaseModel):
    context: str
    qas: list[_Entry]


class _Article(BaseModel):
    paragraphs: list[_Paragraph]


class _File(BaseModel):
    data: list[_Article]


class _Texts(BaseModel, coerce_numbers_to_str=True):
    text: list[str]


class _FlatRow(BaseModel, coerce_numbers_to_str=True):
    id: str
    question: str
    context: str
    answers: _Texts


def read_questions(path: Path) -> list[Question]:
    questions: dict[str, Question] = {}
    for paragraph in _paragraphs(path):
        context = tuple(_WORD.findall(paragraph.context))
        for entry in paragraph.qas:
            if entry.is_impossible or not entry.answers:
                raise InputError(
                    f"{path}: question {entry.id} has no answer, as in SQuAD v2.0, which MLPerf's scoring does not "
                    "cover. Use SQuAD v1.1; `loadstone data squad` downloads it."
                )
            if entry.id in questions:
                raise InputError(f"{path}: two questions have the id {entry.id}. Give each its own.")
            if not context:
                raise InputError(f"{path}: question {entry.id} has an empty context. Fill it in or remove it.")
            answers = tuple(answer.text for answer in entry.answers)
            questions[entry.id] = Question(entry.id, entry.question, context, answers)
    if not questions:
        raise InputError(f"{path} holds no questions. {_DOWNLOAD}")
    return list(questions.values())


def _paragraphs(path: Path) -> list[_Paragraph]:
    if _TABLE_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        return list(_table_paragraphs(path))
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check its permissions.") from error
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip():
            # The first line is whole, so this is JSON Lines.
            return list(_table_paragraphs(path))
        place = f"{path}:{error.lineno}:{error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg}); the file may be cut short. {_DOWNLOAD}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in UTF-8 or UTF-16. Unpack it, or save it as UTF-8.") from error
    rows = document.get("data", [document]) if isinstance(document, dict) else document
    if isinstance(rows, list) and rows and isinstance(rows[0], dict) and "question" in rows[0]:
        return [_flat_paragraph(f"{path}, question {number}", row) for number, row in enumerate(rows, 1)]
    try:
        return [paragraph for article in _File.model_validate(document).data for paragraph in article.paragraphs]
    except ValidationError as error:
        raise InputError(f"{path} is not in SQuAD's layout: {_problem(error)}. {_DOWNLOAD}") from error


def _table_paragraphs(path: Path) -> Iterator[_Paragraph]:
    table = TableFile(path, wanted=_FLAT_KEYS)
    if table.find("answer") and not table.find("answers"):
        answers = [{"text": [text] if text else []} for text in table.cells("answer").to_pylist()]
    else:
        answers = table.cells("answers").to_pylist()
    columns = [table.cells(key).to_pylist() for key in _FLAT_KEYS[:-1]]
    for row, cells in enumerate(zip(*columns, answers, strict=True)):
        yield _flat_paragraph(table.place(row), dict(zip(_FLAT_KEYS, cells, strict=True)))


def _flat_paragraph(place: str, row: JsonValue) -> _Paragraph:
    try:
        flat = _FlatRow.model_validate(row)
    except ValidationError as error:
        raise InputError(
            f"{place}: not in SQuAD's flat layout: {_problem(error)}. A row has an id, a question, a context, and "
            'answers such as {"text": ["1871"]}; in CSV, a column `answer` holds one as plain text.'
        ) from error
    answers = [_Answer(text=text) for text in flat.answers.text]
    return _Paragraph(context=flat.context, qas=[_Entry(id=flat.id, question=flat.question, answers=answers)])


def _problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"])) or "the top level"
    return f"{where}: {'should be an object' if problem['type'] == 'model_type' else problem['msg'].lower()}"
