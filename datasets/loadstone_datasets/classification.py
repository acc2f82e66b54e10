"""Makes and scores the replies of data sets whose labels are class ids."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError, Mean, Metric
from loadstone_datasets.outputs import as_numbers, is_text, pick_output

ClassOutput: TypeAlias = Literal["auto", "scores", "ids", "probability", "logit"]
# For each item, its class ids from the best down.
Ranks: TypeAlias = list[list[int]]

OUTPUT = "classes"
METRICS = (Metric("top1", better="higher"), Metric("top5", better="higher"))
RANKS = 5
# Another reading of the outputs is believed if it gains this many points of top-1.
_CLEAR_GAIN = 30.0
_SAY_WHICH = "Set dataset.class_output to `scores` or `ids`."
# Above this, one score of each kind means the second of two classes.
_THRESHOLDS = {"probability": 0.5, "logit": 0.0}


class Ranker:
    """Makes the reply, which is each item's best five class ids as float32 or as many as there are, and scores it.

    Rows of whole numbers may be ranked ids or scores, since JSON and Vertex do not tell 1 from 1.0. A reply is made
    from its own rows alone, so that equal answers give equal bytes. Scoring then weighs all the replies together.
    For the same reason a lone float is its own reply: it may be a probability, a logit or an id.
    """

    def __init__(self, class_output: ClassOutput, warn: Callable[[str], None], *, has_no_offset: bool = False) -> None:
        self._class_output, self._warn, self._has_no_offset = class_output, warn, has_no_offset
        # How many classes the model scores. 0 until a reply is known to hold scores.
        self.scored_classes = 0
        # By sample, the rows that were taken for ids but may be scores.
        self._ambiguous_rows: dict[int, list[list[int]]] = {}
        self._unreadable = False

    def reply(self, index: int, outputs: Arrays) -> bytes:
        output = pick_output(outputs, OUTPUT)
        rows = output.reshape(len(output), -1)
        if is_text(rows):
            rows = as_numbers(OUTPUT, rows, "int64")
        if not rows.size:
            raise InputError(f"the output has the shape {list(output.shape)}, and so names no class")
        if self._class_output in _THRESHOLDS and rows.shape[1] > 1:
            raise InputError(f"dataset.class_output is `{self._class_output}`, but an item has {rows.shape[1]} values")
        if rows.shape[1] == 1 and self._class_output != "ids":
            if np.isnan(rows).any():
                raise InputError("the output is NaN, and so names no class")
            return rows.astype("<f4").tobytes()
        if self._holds_scores(index, rows, named=OUTPUT in outputs):
            self._ambiguous_rows.pop(index, None)
            rows = self._rank(rows)
        elif rows.dtype.kind == "f" and not (np.isfinite(rows) & (rows == np.rint(rows))).all():
            raise InputError(f"dataset.class_output is `ids`, but the output is {rows[0, :3]}")
        return rows[:, :RANKS].astype("<f4").tobytes()

    def read(self, replies: Mapping[int, bytes], labels: Sequence[int], items: Sequence[int] | None = None) -> Ranks:
        """Returns the ranks of every item of these samples, which have one item each unless `items` counts them."""
        rows: list[list[float]] = []
        for (index, reply), count in zip(replies.items(), items or [1] * len(replies), strict=True):
            if self.scored_classes and index in self._ambiguous_rows:
                rows += _best_first(np.array(self._ambiguous_rows[index])).tolist()
            else:
                rows += np.frombuffer(reply, "<f4").reshape(count, -1).tolist()
        self._unreadable = False
        if self._class_output != "ids" and rows and all(len(row) == 1 for row in rows):
            return [[number] for number in self._read_lone_values(np.ravel(rows), labels)]
        return [list(map(int, row)) for row in rows]

    def score(self, indices: Sequence[int], ranks: Ranks, labels: Sequence[int]) -> dict[str, float]:
        """Returns top-1 and top-5. `ranks` and `labels` have an entry for each item of these samples."""
        if not labels or self._unreadable:
            return {}
        self._warn_of_a_shift(ranks, labels)
        return top_shares(ranks, labels) if self._can_be_scored(indices, ranks, labels) else {}

    def _read_lone_values(self, values: NDArray[np.float64], labels: Sequence[int]) -> list[int]:
        """Returns a class for each value. They are ids if all are whole, and otherwise a binary classifier's scores."""
        kind: str = self._class_output
        if kind == "auto" and (np.isfinite(values) & (values == np.rint(values))).all():
            return list(map(int, values))
        if kind not in _THRESHOLDS:
            kind = "probability" if values.min() >= 0 and values.max() <= 1 else "logit"
        # Support vector machines call their classes -1 and 1.
        negative = -1 if -1 in labels else 0
        if stray := set(labels) - {negative, 1}:
            self._unreadable = True
            self._warn(
                f"Nothing was scored, because the model gives one score for each item, which tells only class 0 from "
                f"class 1, and the labels include {min(stray)}. For a regression, use dataset.expected."
            )
        elif kind != self._class_output:
            self._warn(
                f"The model gives one score for each item, which was taken for the {kind} of class 1, with a "
                f"threshold of {_THRESHOLDS[kind]:g}. Set dataset.class_output to `probability` or `logit`."
            )
        self.scored_classes = 2
        classes: list[int] = np.where(values > _THRESHOLDS[kind], 1, negative).tolist()
        return classes

    def _warn_of_a_shift(self, ranks: Ranks, labels: Sequence[int]) -> None:
        shifts = Counter(label - ranked[0] for ranked, label in zip(ranks, labels, strict=True))
        (offset, most), (_, next_most), *_ = [*shifts.most_common(2), (0, 0)]
        top1, shifted, runner_up = (100 * count / len(labels) for count in (shifts[0], most, next_most))
        if offset and shifted > runner_up + _CLEAR_GAIN:
            remedy = f"add {offset} to model.label_offset, which from its default makes model.label_offset: {offset}"
            if self._has_no_offset:
                remedy = "list the labels' names in the order of their numbers in dataset.classes"
            self._warn(
                f"top1 is {top1:.3g}, but would be {shifted:.3g} if the model's class ids were shifted by "
                f"{offset:+}. If its ids do start elsewhere than the labels', {remedy}."
            )

    def _holds_scores(self, index: int, rows: NDArray[Any], *, named: bool) -> bool:
        if self._class_output != "auto":
            return self._class_output == "scores"
        if rows.dtype.kind == "f":
            return True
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
        if np.isnan(rows).any():
            raise InputError(f"the output must be class ids or a score for each class, but is {rows[0, :3]}")
        if not self.scored_classes:
            self._warn(
                "The model returns scores, so the data set ranked the classes, and that is in the latency. "
                "Where the model has a `top_k` option, that ranks them as part of its work."
            )
        self.scored_classes = rows.shape[1]
        return _best_first(rows)

    def _can_be_scored(self, indices: Sequence[int], ranks: Ranks, labels: Sequence[int]) -> bool:
        """Warns if the labels cast doubt on how the rows were read. Returns False if the score would mean nothing."""
        if classes := self.scored_classes:
            # A label that equals the count is left to the check for an offset.
            beyond = sum(label > classes for label in labels)
            if beyond:
                self._warn(
                    f"The output was read as a score for each of {classes} classes, but {beyond:,} of "
                    f"{len(labels):,} labels are beyond those. If it holds ranked ids, set dataset.class_output: ids."
                )
            if negative := sum(label < 0 for label in labels):
                self._warn(
                    f"{negative:,} of {len(labels):,} labels are negative, but scores number their classes from 0. "
                    "List the labels in the order of the scores in dataset.classes, such as ['-1', '1']."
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
    return Mean(100 * (label in ranked[:depth]) for ranked, label in zip(ranks, labels, strict=True))
