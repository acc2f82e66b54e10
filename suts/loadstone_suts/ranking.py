"""Ranks classes inside the system under test, so that only the best few leave it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError

# Up to here, taking the largest again and again beats sorting.
_FEW_CLASSES = 20


def rank(output: NDArray[Any], top_k: int, label_offset: int, *, logits: bool = False) -> Arrays:
    """Returns the best classes from each class's score, or from class ids that are already in order.

    If the scores are known to be `logits`, a lone one is class 1's, of two classes.
    """
    rows = output.reshape(len(output), -1)
    if rows.dtype.kind in "iu" and rows.dtype.itemsize == 1 and rows.shape[1] > 1:
        # Bytes are a quantised model's scores, not class ids.
        rows = rows.astype(np.float32)
    if rows.dtype.kind != "f":
        return {"classes": rows[:, :top_k].astype(np.int32) + np.int32(label_offset)}
    if rows.shape[1] == 1:
        if not logits:
            raise InputError(
                "the model gives one score for each item, which cannot be ranked. Remove model.top_k and "
                "model.label_offset, and the data set will score it as a binary classifier"
            )
        return {"classes": (rows > 0).astype(np.int32) + np.int32(label_offset), "scores": rows.astype(np.float32)}
    best = _best_first(rows, top_k)
    scores = np.take_along_axis(rows, best, axis=1).astype(np.float32)
    return {"classes": (best + label_offset).astype(np.int32), "scores": scores}


def _best_first(rows: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Of equal scores the lower class comes first, and NaN comes last."""
    if count > min(_FEW_CLASSES, rows.shape[1]) or not np.isfinite(rows).all():
        return np.argsort(-rows, axis=1, kind="stable")[:, :count]
    left, every_row = rows.copy(), np.arange(len(rows))
    best = np.empty((len(rows), count), np.intp)
    for place in range(count):
        best[:, place] = left.argmax(axis=1)
        left[every_row, best[:, place]] = -np.inf
    return best
