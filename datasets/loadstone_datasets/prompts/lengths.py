"""Declares a length in tokens, which is one number or is drawn for each request."""

from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from loadstone import Count, Options

MOST_TOKENS = 10_000_000
Tokens: TypeAlias = Annotated[Count, Field(le=MOST_TOKENS)]


class Distribution(Options):
    mean: Tokens | None = None
    """The middle of a normal distribution."""
    stdev: float | None = Field(None, ge=0, le=MOST_TOKENS)
    """Its standard deviation."""
    min: Tokens | None = None
    """The shortest. Without `mean`, every length from this to `max` is equally likely."""
    max: Tokens | None = None
    """The longest."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = (self.min, self.max) if self.mean is None and self.stdev is None else (self.mean, self.stdev)
        if None in needed:
            raise ValueError("write a number, {mean: 512, stdev: 64} or {min: 256, max: 768}.")
        given = {name: value for name in ("min", "mean", "max") if (value := getattr(self, name)) is not None}
        if list(given.values()) != sorted(given.values()):
            shown = ", ".join(f"{name} {value}" for name, value in given.items())
            raise ValueError(f"these are out of order: {shown}. Make each at least as large as the one before.")
        return self


def _number_or_distribution(value: Any) -> Any:
    # Left to the union, one mistake would be reported once for each of its members.
    if isinstance(value, dict | Distribution):
        return Distribution.model_validate(value)
    return TypeAdapter(Tokens).validate_python(value)


Length: TypeAlias = Annotated[int | Distribution, BeforeValidator(_number_or_distribution)]


def draw(length: Length, shape: tuple[int, ...], random: np.random.Generator, least: int = 1) -> NDArray[np.int64]:
    """Draws lengths. One from a normal distribution that is out of range is moved to the nearest that is not."""
    if isinstance(length, int):
        return np.full(shape, length, np.int64)
    shortest, longest = length.min or least, length.max or MOST_TOKENS
    if length.mean is None:
        return random.integers(shortest, longest, shape, endpoint=True)
    drawn = random.normal(length.mean, length.stdev or 0, shape)
    return np.rint(drawn).clip(shortest, longest).astype(np.int64)
