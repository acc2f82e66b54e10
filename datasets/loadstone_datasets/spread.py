"""Applies `dataset.limit` by choosing entries evenly from the whole set."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def spread(everything: Sequence[_T], limit: int | None, noun: str, warn: Callable[[str], None]) -> list[_T]:
    """Returns `limit` evenly spaced entries, since a file's head is seldom typical of it."""
    if not limit or limit >= len(everything):
        return list(everything)
    warn(f"Only {limit:,} of the {len(everything):,} {noun} were used.")
    return [everything[number * len(everything) // limit] for number in range(limit)]


def spread_stream(
    read: Callable[[], Iterable[_T]], limit: int | None, noun: str, warn: Callable[[str], None]
) -> list[_T]:
    """Does the same for entries that may not all fit in memory. With a limit, it reads them twice."""
    if not limit:
        return list(read())
    chosen = set(spread(range(sum(1 for _ in read())), limit, noun, warn))
    return [entry for number, entry in enumerate(read()) if number in chosen]
