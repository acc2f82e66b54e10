"""Makes and scores the replies for a file that holds each item's class, as a number or a name."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError
from loadstone_datasets.classification import OUTPUT, ClassOutput, Ranker, Ranks, top_shares
from loadstone_datasets.outputs import as_texts, is_text, pick_output

_UNKNOWN_NAME = -1


class Labels:
    """Compares a classifier's outputs with each item's label."""

    def __init__(self, labels: Sequence[NDArray[Any]], class_output: ClassOutput, warn: Callable[[str], None]) -> None:
        """`labels` has an array for each sample. Names are numbered in the order that they first appear."""
        self._warn = warn
        self._ids: dict[str, int] = {}
        self.classes: list[list[int]]
        if is_text(labels[0]):
            names = [_names(array) for array in labels]
            self.classes = [[self._ids.setdefault(name, len(self._ids)) for name in sample] for sample in names]
            self._warn_of_similar_names()
        else:
            self.classes = [array.ravel().tolist() for array in labels]
        self._ranker = Ranker("ids" if self._ids else class_output, warn)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        output = pick_output(outputs, OUTPUT, text=bool(self._ids))
        if len(output) != len(self.classes[index]):
            raise InputError(
                f"it has {len(self.classes[index])} labels for {len(output)} item(s), and needs a class number for each"
            )
        if self._ids:
            if not is_text(output):
                raise InputError("its label is a name, but the model answers with numbers. Give unquoted class numbers")
            ids = [self._ids.get(name, _UNKNOWN_NAME) for name in _names(output)]
            outputs = {OUTPUT: np.array(ids, np.int64).reshape(output.shape)}
        return self._ranker.reply(index, outputs)

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        indices: list[int] = []
        ranks: Ranks = []
        labels: list[int] = []
        for index, reply in replies:
            indices.append(index)
            labels += self.classes[index]
            ranks += self._ranker.read(index, reply, len(self.classes[index]))
        if not self._ids:
            return self._ranker.score(indices, ranks, labels)
        if all(max(ranked) == _UNKNOWN_NAME for ranked in ranks):
            self._warn(
                f"Nothing was scored, because no answer is one of the labels, such as {list(self._ids)[:3]}. "
                "Name the classes as the model does."
            )
            return {}
        return top_shares(ranks, labels)

    def _warn_of_similar_names(self) -> None:
        seen: dict[str, str] = {}
        for name in self._ids:
            first = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if first != name:
                self._warn(
                    f"The labels {first!r} and {name!r} count as two classes. If they are one, spell them alike."
                )
                return


def _names(array: NDArray[Any]) -> list[str]:
    """Returns class names without surrounding spaces, and with each accent encoded in one way."""
    return [unicodedata.normalize("NFC", text).strip() for text in as_texts(OUTPUT, array)]
