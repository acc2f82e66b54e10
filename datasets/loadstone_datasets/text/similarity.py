"""Makes and scores the replies of embedders and rerankers."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from loadstone import Arrays, InputError, Metric, require
from loadstone_datasets.outputs import as_numbers, pick_output


class Similarity:
    """Ranks pairs by the model's score for them, or by the cosine of their two embeddings.

    The reply is the output as float32. With no `grades` it is scored for agreement with a plain pass.
    """

    def __init__(self, grades: Sequence[float] | None, warn: Callable[[str], None], *, embeds: bool) -> None:
        self._grades, self._embeds, self._warn = grades, embeds, warn
        self.metrics: tuple[Metric | str, ...] = ("agreement",)
        self.outputs = ("embedding" if embeds else "score",)
        if grades is not None:
            require("scores", "scipy")
            self.metrics = (Metric("spearman", better="higher"),)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        (name,) = self.outputs
        values = as_numbers(name, pick_output(outputs, name), "<f4")
        if not values.size or not np.isfinite(values).all():
            raise InputError(f"'{name}' is empty, or not all finite")
        if not self._embeds and values.size != 1:
            raise InputError(f"a pair needs one score, but '{name}' has the shape {list(values.shape)}")
        if self._embeds and self._grades is not None and (len(values) != 2 or values.squeeze().ndim != 2):
            raise InputError(f"a pair needs two vectors, but '{name}' has the shape {list(values.shape)}")
        return values.tobytes()

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        from scipy.stats import spearmanr

        assert self._grades is not None
        found = {index: self._similarity(reply) for index, reply in replies}
        grades = [self._grades[index] for index in found]
        for values, whose in ((grades, "the data's scores"), (list(found.values()), "the model's scores")):
            if len(set(values)) < 2:
                self._warn(f"Nothing was scored, because {whose} are all alike, and so rank nothing.")
                return {}
        return {"spearman": 100 * float(spearmanr(grades, list(found.values())).statistic)}

    def _similarity(self, reply: bytes) -> float:
        values = np.frombuffer(reply, "<f4").astype(np.float64)
        if not self._embeds:
            return float(values[0])
        first, second = values.reshape(2, -1)
        return float(first @ second) / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-30)
