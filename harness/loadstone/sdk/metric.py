"""A score that a data set gives, and which way it is better."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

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
