"""Recognises a last row that sums the rows above it, though no word in it says so."""

import numpy as np
import pyarrow
from numpy.typing import NDArray

from loadstone.toolkit.tables.cells import CellError, Cells, to_numbers
from loadstone.toolkit.tables.spelling import is_number, shown_mark

_LEAST_ROWS = 5
# A few small counts may add up by chance in one column, but hardly in two, and this many hardly in one.
_FEW_TERMS, _MANY_TERMS = 3, 20
_SAMPLE = 100


def ends_in_sums(table: pyarrow.Table) -> bool:
    """Says whether each cell of the last row is empty or its column's sum, and chance cannot explain that."""
    if len(table) <= _LEAST_ROWS:
        return False
    last = [column[-1].as_py().strip() for column in table.columns]
    filled = [column for column, cell in zip(table.columns, last, strict=True) if cell]
    if not all(is_number(cell) for cell in last if cell):
        return False
    mark = shown_mark([*last, *(cell for column in filled for cell in column[:_SAMPLE].to_pylist())]) or "."
    try:
        # The first cells rule out most tables, so that a long one is not converted twice.
        if any(_outgrows_its_end(column, mark) for column in filled):
            return False
        terms = []
        for column in sorted(filled, key=lambda column: column.nbytes):
            numbers = _numbers(column, mark)
            if not _is_sum(numbers[-1], numbers[:-1]):
                return False
            terms.append(int(np.count_nonzero(numbers[:-1])) if numbers[-1] else 0)
    except CellError:
        return False
    # A gap beneath a column that has no other also speaks for totals.
    has_gap = any(
        not cell and all(column[:-1][:_SAMPLE].to_pylist()) for column, cell in zip(table.columns, last, strict=True)
    )
    return sum(count >= _FEW_TERMS for count in terms) + has_gap >= 2 or max(terms, default=0) >= _MANY_TERMS


def _outgrows_its_end(column: Cells, mark: str) -> bool:
    first = _numbers(column[:-1][:_SAMPLE], mark)
    return bool(first.min() >= 0 and first.max() > _numbers(column[-1:], mark)[0])


def _is_sum(total: float, terms: NDArray[np.float64]) -> bool:
    with np.errstate(all="ignore"):
        # Adding fractions leaves a small error, and so does saving them. Whole numbers must agree exactly.
        error = 0 if (terms == np.rint(terms)).all() else 1e-6
        return bool(abs(terms.sum() - total) <= error * abs(total) + 1e-9)


def _numbers(cells: Cells, mark: str) -> NDArray[np.float64]:
    """An empty cell counts as 0, as it does in a spreadsheet's sum."""
    numbers: NDArray[np.float64] = to_numbers(cells, mark, None).cast("float64", safe=False).fill_null(0).to_numpy()
    return numbers
