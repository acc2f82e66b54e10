"""Ranks classes inside the system under test, so that only the best few leave it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays


def rank(output: NDArray[Any], top_k: int, label_offset: int) -> Arrays:
    """Returns the best classes from each class's score, or from class ids that are already in order."""
    rows = output.reshape(len(output), -1)
    if rows.dtype.kind in "iu" and rows.dtype.itemsize == 1 and rows.shape[1] > 1:
        # Bytes are a quantised model's scores, not class ids.
        rows = rows.astype(np.float32)
    if rows.dtype.kind != "f":
        return {"classes": rows[:, :top_k].astype(np.int32) + np.int32(label_offset)}
    best = np.argsort(-rows, axis=1, kind="stable")[:, :top_k]
    scores = np.take_along_axis(rows, best, axis=1).astype(np.float32)
    return {"classes": (best + label_offset).astype(np.int32), "scores": scores}
