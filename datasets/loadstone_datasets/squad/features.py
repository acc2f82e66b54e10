"""Makes MLPerf's features, which pair each question with one or more overlapping windows of its context."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import WordPiece, cached
from loadstone_datasets.squad.questions import Question
from loadstone_datasets.squad.subwords import Subwords, frame_of

SEQUENCE_LENGTH = 384
QUESTION_LENGTH = 64
# The step between the starts of windows, not their overlap.
STRIDE = 128
# Raise this when the features change, so that older cached ones are not reused.
_CACHE_VERSION = 1


@dataclass(frozen=True)
class Features:
    """Holds a row for each window, in question order. All but `question` have a column for each token."""

    question: NDArray[Any]
    input_ids: NDArray[Any]
    input_mask: NDArray[Any]
    segment_ids: NDArray[Any]
    # The context word that a token came from, or -1.
    word: NDArray[Any]
    # Whether this window gives the token more context than any other, so that an answer may start there.
    may_start: NDArray[Any]


def cached_features(questions: Sequence[Question], tokenizer: WordPiece | Subwords, key: str) -> Features:
    """Returns the features from the cache, where `key` must stand for the questions and the tokenizer."""

    def build(folder: Path) -> None:
        if len(questions) > 1000:
            logging.getLogger("loadstone").info("Tokenising %s questions. This happens once.", f"{len(questions):,}")
        for name, array in vars(featurise(questions, tokenizer)).items():
            np.save(folder / f"{name}.npy", array)

    folder = cached("squad", [key, _CACHE_VERSION], build, ["tokenizers"])
    return Features(**{field.name: np.load(folder / f"{field.name}.npy") for field in fields(Features)})


def featurise(questions: Sequence[Question], tokenizer: WordPiece | Subwords) -> Features:
    contexts = _encode_contexts(questions, tokenizer)
    question_tokens = [ids[:QUESTION_LENGTH] for ids in tokenizer.encode([question.text for question in questions])]
    frame = frame_of(tokenizer)
    windows = [
        _windows(len(contexts[question.context][0]), SEQUENCE_LENGTH - len(ids) - sum(map(len, frame)))
        for question, ids in zip(questions, question_tokens, strict=True)
    ]
    shape = (sum(map(len, windows)), SEQUENCE_LENGTH)
    features = Features(
        question=np.repeat(np.arange(len(questions)), [len(spans) for spans in windows]),
        input_ids=np.zeros(shape, np.int32),
        input_mask=np.zeros(shape, np.int32),
        segment_ids=np.zeros(shape, np.int32),
        word=np.full(shape, -1, np.int32),
        may_start=np.zeros(shape, bool),
    )
    row = 0
    for question, ids, spans in zip(questions, question_tokens, windows, strict=True):
        tokens, words = contexts[question.context]
        best = _best_windows(spans, len(tokens))
        for number, (start, stop) in enumerate(spans):
            head = [*frame.before, *ids, *frame.between]
            sequence = [*head, *tokens[start:stop], *frame.after]
            window = slice(len(head), len(head) + stop - start)
            features.input_ids[row, : len(sequence)] = sequence
            features.input_mask[row, : len(sequence)] = 1
            features.segment_ids[row, window.start : len(sequence)] = 1
            features.word[row, window] = words[start:stop]
            features.may_start[row, window] = best[start:stop] == number
            row += 1
    return features


def _encode_contexts(
    questions: Sequence[Question], tokenizer: WordPiece | Subwords
) -> dict[tuple[str, ...], tuple[list[int], list[int]]]:
    """Maps each context to its tokens and the word that each came from. Each word is tokenised alone."""
    contexts = dict.fromkeys(question.context for question in questions)
    distinct = list({word for context in contexts for word in context})
    # Other tokenizers mark a word's start by the space before it.
    spelt = distinct if isinstance(tokenizer, WordPiece) else [f" {word}" for word in distinct]
    pieces = dict(zip(distinct, tokenizer.encode(spelt), strict=True))
    return {
        context: (
            [token for word in context for token in pieces[word]],
            [number for number, word in enumerate(context) for _ in pieces[word]],
        )
        for context in contexts
    }


def _windows(tokens: int, room: int) -> list[tuple[int, int]]:
    spans = [(0, min(tokens, room))]
    while spans[-1][1] < tokens:
        start = spans[-1][0] + STRIDE
        spans.append((start, min(tokens, start + room)))
    return spans


def _best_windows(spans: list[tuple[int, int]], tokens: int) -> NDArray[Any]:
    """Finds, for each token, the window with the most context on its shorter side. The first wins a tie."""
    scores = np.full((len(spans), tokens), -1.0)
    for number, (start, stop) in enumerate(spans):
        before = np.arange(stop - start)
        scores[number, start:stop] = np.minimum(before, before[::-1]) + 0.01 * (stop - start)
    return np.asarray(scores.argmax(axis=0))
