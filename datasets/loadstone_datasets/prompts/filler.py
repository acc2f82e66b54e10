"""Makes text of an exact length in tokens, fast enough to do it at each send."""

import itertools
import os
import random
import struct
from collections.abc import Sequence

import numpy as np

# Even from the shortest list of words, this many repeat by chance once in 10^16 sends.
FRESH_WORDS = 6
_DRAWS = struct.Struct(f"{FRESH_WORDS}I")
_LEAST_STARTS = 1 << 17


class Filler:
    """Holds one long seeded text, in which each word is one token, and cuts passages from it."""

    def __init__(self, words: Sequence[str], longest: int, passages: int, seed: Sequence[int]) -> None:
        """`longest` is the most tokens that will be asked for at once, and `passages` how many must differ."""
        self._words = words
        generator = np.random.default_rng(seed)
        self._start_count = max(_LEAST_STARTS, passages)
        chosen = generator.integers(len(words), size=self._start_count + longest)
        self._text = " ".join(np.array(words, object)[chosen].tolist())
        widths = np.array([len(word) + 1 for word in words])[chosen]
        # A memoryview gives plain integers, several times faster than an array does.
        self._offsets = np.concatenate([[0], np.cumsum(widths)]).data
        self._starts = generator.permutation(self._start_count)[:passages].copy().data
        # Taken in turn, a first word comes again only after all the others.
        self._first_words = itertools.cycle(random.Random(os.urandom(16)).sample(words, len(words)))

    def passage(self, number: int, tokens: int) -> str:
        """Returns the start of a numbered passage, which is the same wherever the seed is."""
        return self._cut(self._starts[number], tokens)

    def fresh(self, tokens: int) -> str:
        """Returns text that starts as no other does, in this process or any other."""
        start, *draws = _DRAWS.unpack(os.urandom(_DRAWS.size))
        words = self._words
        parts = [next(self._first_words), *[words[draw % len(words)] for draw in draws]]
        if tokens <= FRESH_WORDS:
            return " ".join(parts[:tokens])
        parts.append(self._cut(start % self._start_count, tokens - FRESH_WORDS))
        return " ".join(parts)

    def _cut(self, start: int, tokens: int) -> str:
        return self._text[self._offsets[start] : self._offsets[start + tokens] - 1]
