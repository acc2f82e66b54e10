"""`dataset.limit`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def spread(everything: Sequence[_T], limit: int | None, noun: str, warn: Callable[[str], None]) -> list[_T]:
    """An even spread, since a file's head is seldom typical of it."""
    if not limit or limit >= len(everything):
        return list(everything)
    warn(f"Only {limit:,} of the {len(everything):,} {noun} were used.")
    return [everything[number * len(everything) // limit] for number in range(limit)]
