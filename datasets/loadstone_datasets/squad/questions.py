"""Reads a SQuAD file."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from loadstone import InputError

# MLPerf splits on just these, so a no-break space stays inside its word.
_WORD = re.compile("[^ \t\r\n\u202f]+")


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


def read_questions(path: Path) -> list[Question]:
    questions: dict[str, Question] = {}
    for paragraph in (paragraph for article in _parse(path).data for paragraph in article.paragraphs):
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
        raise InputError(f"{path} holds no questions. `loadstone data squad` downloads the SQuAD v1.1 dev set.")
    return list(questions.values())


def _parse(path: Path) -> _File:
    remedy = "`loadstone data squad` downloads the SQuAD v1.1 dev set."
    try:
        return _File.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check its permissions.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the top level"
        what = "should be an object" if problem["type"] == "model_type" else problem["msg"].lower()
        raise InputError(f"{path} is not in SQuAD's layout: {where}: {what}. {remedy}") from error
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg}); the file may be cut short. {remedy}") from error
    except (UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in UTF-8 or UTF-16. Unpack it, or save it as UTF-8.") from error
