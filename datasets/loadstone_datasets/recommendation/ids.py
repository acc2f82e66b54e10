"""Makes ids for a model's tables, by drawing them or by hashing a data set's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Table

# A prime above any table's rows, so that multiplying by it permutes them.
_SCATTER = 2_654_435_761


def column_rows(tables: Sequence[Table]) -> NDArray[np.int64]:
    """Returns, for each column of an input, the rows of its table."""
    return np.repeat([table.rows for table in tables], [table.lookups for table in tables])


def zipf_ranks(generator: np.random.Generator, rows: NDArray[Any], exponent: float) -> NDArray[np.int64]:
    """Draws, for each of `rows`, a k from 1 to it with a chance proportional to k ** -exponent.

    This is Hörmann and Derflinger's rejection-inversion. NumPy's own has no upper limit and needs an exponent over 1.
    """
    power = 1 - exponent

    def area(x: Any) -> Any:
        return np.expm1(power * np.log(x)) / power if power else np.log(x)

    ranks, pending = np.empty(rows.size, np.int64), np.arange(rows.size)
    while len(pending):
        most = rows.flat[pending]
        drawn = generator.uniform(area(1.5) - 1, area(most + 0.5))
        rank = np.rint(np.exp(np.log1p(power * drawn) / power if power else drawn)).clip(1, most)
        ranks[pending] = rank
        pending = pending[drawn < area(rank + 0.5) - rank**-exponent]
    return ranks.reshape(rows.shape)


def draw_ids(
    generator: np.random.Generator, tables: Sequence[Table], shape: tuple[int, ...], exponent: float | None
) -> NDArray[np.int32]:
    """Draws ids by Zipf's law with this exponent, or uniformly without one."""
    rows = column_rows(tables)
    if exponent is None:
        return (generator.random(shape) * rows).astype(np.int32)
    # Popular rows are scattered over a real table, not packed into its first cache lines.
    return np.asarray(zipf_ranks(generator, np.broadcast_to(rows, shape), exponent) * _SCATTER % rows, np.int32)


def hash_ids(values: NDArray[Any], tables: Sequence[Table]) -> NDArray[np.int32]:
    """Turns a 32-bit value for each table into an id for each lookup. A value always gives the same ids."""
    keys = np.repeat(values.astype(np.uint64), [table.lookups for table in tables], axis=1)
    keys += np.arange(keys.shape[1], dtype=np.uint64) << np.uint64(32)
    for _ in range(2):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(32)
    return (keys % column_rows(tables).astype(np.uint64)).astype(np.int32)
