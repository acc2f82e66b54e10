"""`dataset.limit`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def spread(everything: Sequence[_T], limit: int | None, noun: str, warn: Callable[[str], None]) -> list[_T]:
    """An even spread, since a file's head is seldom typical of it."""
    if not limit or limit >= len(everything):
        return list(everything)
    warn(f"Only {limit:,} of the {len(everything):,} {noun} were used.")
    return [everything[number * len(everything) // limit] for number in range(limit)]


def spread_stream(
    read: Callable[[], Iterable[_T]], limit: int | None, noun: str, warn: Callable[[str], None]
) -> list[_T]:
    """The same, for what may not fit in memory. With a limit, it is read twice."""
    chosen = limit and set(spread(range(sum(1 for _ in read())), limit, noun, warn))
    return [entry for number, entry in enumerate(read()) if not chosen or number in chosen]
