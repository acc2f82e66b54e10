"""A score that a data set gives, and which way it is better."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self, TypeAlias

from loadstone.sdk.errors import InputError

Direction: TypeAlias = Literal["higher", "lower"]


@dataclass(frozen=True)
class Metric:
    name: str
    _: KW_ONLY
    better: Direction

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower"):
            raise InputError(f"the metric '{self.name}' has better={self.better!r}. Write 'higher' or 'lower'.")


class Mean(float):
    """A score that is the mean of one value for each sample. Two runs can then be compared sample by sample."""

    # In the same order in every run on the same data.
    values: Sequence[float]

    def __new__(cls, values: Iterable[float]) -> Self:
        kept = list(values)
        mean = super().__new__(cls, math.fsum(kept) / len(kept))
        mean.values = kept
        return mean

    def __getnewargs__(self) -> tuple[Sequence[float]]:  # type: ignore[override]
        return (self.values,)
