"""Makes and scores the replies of data sets whose labels are class ids."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError, Metric
from loadstone_datasets.outputs import as_numbers, is_text, pick_output

ClassOutput: TypeAlias = Literal["auto", "scores", "ids"]
# For each item, its class ids from the best down.
Ranks: TypeAlias = list[list[int]]

OUTPUT = "classes"
METRICS = (Metric("top1", better="higher"), Metric("top5", better="higher"))
RANKS = 5
# A top-1 under this suggests that the ids are misread.
_NEAR_ZERO = 10.0
# Another reading of them is believed if it gains this many points of top-1.
_CLEAR_GAIN = 30.0
_SAY_WHICH = "Set dataset.class_output to `scores` or `ids`."


class Ranker:
    """Makes the reply, which is each item's best five class ids as float32 or as many as there are, and scores it.

    Rows of whole numbers may be ranked ids or scores, since JSON and Vertex do not tell 1 from 1.0. A reply is made
    from its own rows alone, so that equal answers give equal bytes. Scoring then weighs all the replies together.
    """

    def __init__(self, class_output: ClassOutput, warn: Callable[[str], None]) -> None:
        self._class_output, self._warn = class_output, warn
        # How many classes the model scores. 0 until a reply is known to hold scores.
        self._scored_classes = 0
        # By sample, the rows that were taken for ids but may be scores.
        self._ambiguous_rows: dict[int, list[list[int]]] = {}

    def reply(self, index: int, outputs: Arrays) -> bytes:
        output = pick_output(outputs, OUTPUT)
        rows = output.reshape(len(output), -1)
        if is_text(rows):
            rows = as_numbers(OUTPUT, rows, "int64")
        if not rows.size:
            raise InputError(f"the output has the shape {list(output.shape)}, and so names no class")
        if self._holds_scores(index, rows, named=OUTPUT in outputs):
            self._ambiguous_rows.pop(index, None)
            rows = self._rank(rows)
        elif rows.dtype.kind == "f" and not (np.isfinite(rows) & (rows == np.rint(rows))).all():
            raise InputError(f"dataset.class_output is `ids`, but the output is {rows[0, :3]}")
        return rows[:, :RANKS].astype("<f4").tobytes()

    def read(self, index: int, reply: bytes, items: int = 1) -> Ranks:
        ids = np.frombuffer(reply, "<f4").astype(int).reshape(items, -1)
        if self._scored_classes and (rows := self._ambiguous_rows.get(index)):
            ids = _best_first(np.array(rows))
        ranks: Ranks = ids.tolist()
        return ranks

    def score(self, indices: Sequence[int], ranks: Ranks, labels: Sequence[int]) -> dict[str, float]:
        """Returns top-1 and top-5. `ranks` and `labels` have an entry for each item of these samples."""
        if not labels or not self._can_be_scored(indices, ranks, labels):
            return {}
        top1 = _percent_right(ranks, labels, 1)
        shifted = {offset: _percent_right(ranks, [label - offset for label in labels], 1) for offset in (-1, 1)}
        offset = max(shifted, key=shifted.__getitem__)
        if top1 < _NEAR_ZERO and shifted[offset] > _CLEAR_GAIN + shifted[-offset]:
            self._warn(
                f"top1 is {top1:.3g}, but would be {shifted[offset]:.3g} if the model's class ids were shifted by "
                f"{offset:+}. If its ids do start elsewhere than the labels', add {offset} to model.label_offset."
            )
        return top_shares(ranks, labels)

    def _holds_scores(self, index: int, rows: NDArray[Any], *, named: bool) -> bool:
        if self._class_output != "auto":
            return self._class_output == "scores"
        if rows.dtype.kind == "f" or rows.shape[1] == 1:
            return rows.dtype.kind == "f"
        if rows.dtype.itemsize == 1:
            # Bytes are a quantised model's scores, and booleans mark the chosen class.
            return True
        if named and rows.dtype == np.int32:
            # This is what a model's `top_k` option gives.
            return False
        listed = rows.tolist()
        if any(map(_has_repeats, listed)):
            return True
        self._ambiguous_rows[index] = listed
        return False

    def _rank(self, rows: NDArray[Any]) -> NDArray[Any]:
        if rows.shape[1] < 2 or np.isnan(rows).any():
            raise InputError(
                f"the output must be integer class ids or a score for each class, but is {rows[0, :3]}. "
                "For ids that are written as floats, set dataset.class_output: ids"
            )
        if not self._scored_classes:
            self._warn(
                "The model returns scores, so the data set ranked the classes, and that is in the latency. "
                "Where the model has a `top_k` option, that ranks them as part of its work."
            )
        self._scored_classes = rows.shape[1]
        return _best_first(rows)

    def _can_be_scored(self, indices: Sequence[int], ranks: Ranks, labels: Sequence[int]) -> bool:
        """Warns if the labels cast doubt on how the rows were read. Returns False if the score would mean nothing."""
        if classes := self._scored_classes:
            # A label that equals the count is left to the check for an offset.
            beyond = sum(label > classes for label in labels)
            if beyond:
                self._warn(
                    f"The output was read as a score for each of {classes} classes, but {beyond:,} of "
                    f"{len(labels):,} labels are beyond those. If it holds ranked ids, set dataset.class_output: ids."
                )
            return 2 * beyond <= len(labels)
        rows = [row for index in indices for row in self._ambiguous_rows.get(index, ())]
        # Scores would have a column for every label.
        if len(rows) != len(labels) or any(label >= len(row) for row, label in zip(rows, labels, strict=True)):
            return True
        as_ids = _percent_right(ranks, labels, 1)
        as_scores = _percent_right([[row.index(max(row))] for row in rows], labels, 1)
        unreadable = as_scores > as_ids + _CLEAR_GAIN
        outcome = "Nothing was scored." if unreadable else "They were taken for ids."
        self._warn(
            f"The outputs are whole numbers, such as {rows[0]!s:.60}. As ranked class ids they give a top1 of "
            f"{as_ids:.3g}, and as scores {as_scores:.3g}. {outcome} {_SAY_WHICH}"
        )
        return not unreadable


def top_shares(ranks: Ranks, labels: Sequence[int]) -> dict[str, float]:
    # Top-5 is unknown for a model that names fewer classes.
    depths = (1, RANKS) if min(map(len, ranks)) >= RANKS else (1,)
    return {f"top{depth}": _percent_right(ranks, labels, depth) for depth in depths}


def _has_repeats(row: list[int]) -> bool:
    """Says whether a value comes twice, as no class does in a ranking. A short ranking may be padded with -1."""
    end = len(row)
    while end and row[end - 1] == -1:
        end -= 1
    return len(set(row[:end])) < end or (end < len(row) and -1 in row[:end])


def _best_first(scores: NDArray[Any]) -> NDArray[Any]:
    # Negating would wrap unsigned integers round.
    signed = scores if scores.dtype.kind == "f" else scores.astype(np.float64)
    return np.argsort(-signed, axis=1, kind="stable")[:, :RANKS]


def _percent_right(ranks: Ranks, labels: Sequence[int], depth: int) -> float:
    return 100 * sum(label in ranked[:depth] for ranked, label in zip(ranks, labels, strict=True)) / len(labels)
