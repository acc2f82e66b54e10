"""Draws items that a user never touched, since implicit feedback records only the ones that were chosen."""

from collections.abc import Collection

import numpy as np
from pydantic import Field

from loadstone import Count, Options


class FeedbackOptions(Options):
    limit: Count | None = None
    """Use this many samples, spread evenly over the file."""
    negatives: Count = Field(99, le=65535)
    """For each item that a user chose, how many that the user never touched join it as candidates."""


def draw_negatives(seed: list[int], catalogue: list[int], touched: Collection[int], count: int) -> list[int]:
    """Draws uniformly, with replacement. There are none if the user touched everything."""
    generator = np.random.default_rng(seed)
    drawn: list[int] = []
    while len(drawn) < count and len(touched) < len(catalogue):
        places = generator.integers(len(catalogue), size=count + 4).tolist()
        drawn += [catalogue[place] for place in places if catalogue[place] not in touched]
    return drawn[:count]
