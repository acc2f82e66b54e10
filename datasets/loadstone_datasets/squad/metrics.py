"""Computes SQuAD v1.1's exact match and F1."""

import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence

from loadstone import Mean
from loadstone_datasets.squad.questions import Question

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def score_answers(questions: Sequence[Question], answers: Mapping[str, str]) -> dict[str, float]:
    exact, f1 = [], []
    for question in questions:
        given = _words(answers[question.id])
        accepted = [_words(answer) for answer in question.answers]
        exact.append(100 * (given in accepted))
        f1.append(100 * max(_f1(given, answer) for answer in accepted))
    return {"f1": Mean(f1), "exact_match": Mean(exact)}


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(given: list[str], accepted: list[str]) -> float:
    shared = (Counter(given) & Counter(accepted)).total()
    return 2 * shared / (len(given) + len(accepted)) if shared else 0.0
