"""Turns logits into answer text, by MLPerf's rules."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadstone import WordPiece
from loadstone_datasets.squad.features import SEQUENCE_LENGTH, Features
from loadstone_datasets.squad.questions import Question
from loadstone_datasets.squad.subwords import Subwords

CANDIDATES = 20
LONGEST_ANSWER = 30
NO_ANSWER = "empty"
_PADDING_LOGIT = -10000.0


class _Candidate(NamedTuple):
    """Holds one window's best span. Candidates compare field by field, and the greatest wins."""

    score: float
    # Negated, so that the earlier window wins a tie whatever the order of the replies.
    negated_row: int
    start: int
    end: int


def predict_answers(
    replies: Iterable[tuple[int, bytes]],
    questions: Sequence[Question],
    features: Features,
    tokenizer: WordPiece | Subwords,
) -> dict[str, str]:
    """Returns each question's answer, by id. Only the best span so far is kept, so replies can stream past."""
    best: dict[int, _Candidate] = {}
    for row, reply in replies:
        if candidate := _best_span(np.frombuffer(reply, "<f4").reshape(-1, 2), features, row):
            number = int(features.question[row])
            best[number] = max(candidate, best.get(number, candidate))
    answers = {question.id: NO_ANSWER for question in questions}
    for number, (_, negated_row, start, end) in best.items():
        row, question = -negated_row, questions[number]
        words = question.context[features.word[row, start] : features.word[row, end] + 1]
        ids = features.input_ids[row, start : end + 1].tolist()
        if isinstance(tokenizer, Subwords):
            answers[question.id] = tokenizer.trim(" ".join(words), ids)
            continue
        pieces = " ".join(tokenizer.vocabulary[token] for token in ids)
        predicted = " ".join(pieces.replace(" ##", "").replace("##", "").split())
        answers[question.id] = trim(" ".join(words), predicted, tokenizer)
    return answers


def trim(original: str, predicted: str, tokenizer: WordPiece) -> str:
    """Returns the part of the original words that the predicted tokens cover, or all if they cannot be aligned."""
    normal = " ".join(tokenizer.words(original))
    start = normal.find(predicted)
    letters = [position for position, letter in enumerate(original) if letter != " "]
    if start < 0 or not predicted or len(letters) != len(normal.replace(" ", "")):
        return original
    first = len(normal[:start].replace(" ", ""))
    last = first + len(predicted.replace(" ", "")) - 1
    return original[letters[first] : letters[last] + 1]


def _best_span(reply: NDArray[Any], features: Features, row: int) -> _Candidate | None:
    logits = np.full((SEQUENCE_LENGTH, 2), _PADDING_LOGIT)
    logits[: len(reply)] = reply
    starts, ends = np.argsort(-logits, axis=0, kind="stable")[:CANDIDATES].T
    starts, ends = starts[features.may_start[row, starts]], ends[features.word[row, ends] >= 0]
    lengths = ends - starts[:, None] + 1
    scores = logits[starts, 0][:, None] + logits[ends, 1]
    allowed = (lengths >= 1) & (lengths <= LONGEST_ANSWER) & np.isfinite(scores)
    if not allowed.any():
        return None
    start, end = np.unravel_index(np.where(allowed, scores, -np.inf).argmax(), scores.shape)
    return _Candidate(float(scores[start, end]), -row, int(starts[start]), int(ends[end]))
