"""Replies and scores for data sets whose labels are class ids."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError

OUTPUT = "classes"
METRICS = ("top1", "top5")
RANKS = 5
# An offset is suspected when top-1 is under the first, and shifting the ids would lift it over the second.
_NEAR_ZERO, _PLAUSIBLE = 10.0, 30.0


def pick_output(outputs: Arrays, name: str) -> NDArray[Any]:
    if name in outputs:
        return outputs[name]
    if len(outputs) != 1:
        raise InputError(f"the outputs are {list(outputs)}. Say which to read with bind.outputs: {{{name}: NAME}}")
    return next(iter(outputs.values()))


class Ranker:
    """Makes the reply: each item's best five class ids as float32, or fewer if the model gives fewer."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn: Callable[[str], None] | None = warn

    def reply(self, outputs: Arrays) -> bytes:
        output = pick_output(outputs, OUTPUT)
        rows = output.reshape(len(output), -1)
        if rows.dtype.kind in "iu" and rows.dtype.itemsize == 1 and rows.shape[1] > 1:
            # Bytes are a quantised model's scores, not class ids.
            rows = rows.astype(np.float32)
        if rows.dtype.kind == "f":
            if rows.shape[1] < 2 or np.isnan(rows).any():
                raise InputError(
                    f"the output must be integer class ids or a score for each class, but is {rows[0, :3]}"
                )
            rows = np.argsort(-rows, axis=1, kind="stable")
            if warn := self._warn:
                self._warn = None
                warn(
                    "The model returns scores, so the data set ranked the classes, and that is in the latency. "
                    "Where the model has a `top_k` option, that ranks them as part of its work."
                )
        return rows[:, :RANKS].astype("<f4").tobytes()


def read_ranks(reply: bytes, items: int = 1) -> list[list[int]]:
    ranks: list[list[int]] = np.frombuffer(reply, "<f4").astype(int).reshape(items, -1).tolist()
    return ranks


def score_ranks(ranks: Sequence[Sequence[int]], labels: Sequence[int], warn: Callable[[str], None]) -> dict[str, float]:
    def share(depth: int, offset: int = 0) -> float:
        hits = sum(label - offset in ranked[:depth] for ranked, label in zip(ranks, labels, strict=True))
        return 100 * hits / len(labels)

    if not labels:
        return {}
    offset = max((-1, 1), key=lambda offset: share(1, offset))
    if share(1) < _NEAR_ZERO and share(1, offset) > _PLAUSIBLE + share(1, -offset):
        warn(
            f"top1 is {share(1):.3g}, but would be {share(1, offset):.3g} if the model's class ids were shifted by "
            f"{offset:+}. If its ids do start elsewhere than the labels', add {offset} to model.label_offset."
        )
    # Top-5 is unknown for a model that names fewer classes.
    return {"top1": share(1)} | ({"top5": share(RANKS)} if min(map(len, ranks)) >= RANKS else {})
