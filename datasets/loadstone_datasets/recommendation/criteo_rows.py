"""Streams Criteo's click logs into fixed-width rows on disk, so that a file may be larger than memory."""

import logging
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import InputError, cached, read_lines, read_table
from loadstone_datasets.recommendation.base import in_split

DENSE, CATEGORICAL = 13, 26
_ROW = np.dtype([("label", "u1"), ("dense", "<f4", DENSE), ("categorical", "<u4", CATEGORICAL)])
_FORM = "A row is a label of 0 or 1, then 13 numbers and 26 categories, which may be empty, all between tabs."
_FIELDS = 1 + DENSE + CATEGORICAL
# A row that a spreadsheet left empty.
_EMPTY = re.compile(r'[\s",;]*$')
# A header comes again where files were joined.
_HEADER = re.compile(r'[" ]*label|.*[\t,;][" ]*(label|click(ed)?)[" ]*([\t,;]|$)|[" ]*click', re.IGNORECASE)
_NUMBERED_NAME = re.compile(
    r"(?:(?P<dense>i|int|integer|dense)|c|cat|categorical|sparse)(?:feature)?(?P<number>\d{1,2})"
)
_MOST_TITLES, _MOST_TITLE_CELLS = 30, 5
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_ROWS_PER_WRITE = 8192
# Raise this when parsing changes, so that older rows are not reused.
_CACHE_VERSION = 2


@dataclass(frozen=True)
class _Header:
    # The last line that is above the rows.
    line: int = 0
    width: int = _FIELDS
    # The positions of the label, the numbers and the categories, unless they come in that order.
    order: list[int] | None = None


def read_rows(path: Path, digest: str, split: str, limit: int | None) -> NDArray[Any]:
    def build(folder: Path) -> None:
        if path.stat().st_size > 100e6:
            logging.getLogger("loadstone").info("Reading %s. This happens once.", path.name)
        header = _find_header(path)
        lines = _chosen_lines(path, header, split, limit)
        rows = (_parse(path, header, *row) for row in read_table(path, lines))
        with (folder / "rows").open("wb") as file:
            while chunk := list(islice(rows, _ROWS_PER_WRITE)):
                file.write(np.array(chunk, _ROW).tobytes())
            if not file.tell():
                raise InputError(f"{path} has no rows for `split: {split}`. {_FORM}")

    return np.memmap(cached("criteo", [digest, split, limit, _CACHE_VERSION], build) / "rows", _ROW, "r")


def _find_header(path: Path) -> _Header:
    """Looks for a header above the first row, and beneath any title."""
    titles = 0
    for number, text in islice(read_lines(path, strip=False), _MOST_TITLES):
        filled = [cell for cell in re.split(r'[\t;,"]', text) if cell.strip()]
        if len(filled) < _MOST_TITLE_CELLS and not any(cell.strip().isdecimal() for cell in filled):
            titles = number
            continue
        ((_, cells),) = read_table(path, [(number, text)])
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
        if len(names) < _FIELDS - 1 or any(name.isdecimal() for name in names):
            break
        if sum(map(bool, names)) >= _FIELDS - 1:
            return _read_header(f"{path}:{number}", number, names if names[-1] else names[:-1])
    return _Header(titles)


def _read_header(place: str, number: int, names: list[str]) -> _Header:
    label = next((names.index(name) for name in ("label", "labels", "click", "clicked") if name in names), None)
    if label is None:
        raise InputError(f"{place}: the header has no `label`, as in Kaggle's test set. Use the training set.")
    dense: dict[int, int] = {}
    categorical: dict[int, int] = {}
    for position, name in enumerate(names):
        if match := _NUMBERED_NAME.fullmatch(name):
            (dense if match["dense"] else categorical)[int(match["number"])] = position
    if (len(dense), len(categorical)) == (DENSE, CATEGORICAL):
        order = [label, *(group[key] for group in (dense, categorical) for key in sorted(group))]
        return _Header(number, len(names), order)
    if label == 0 and len(names) == _FIELDS:
        return _Header(number)
    raise InputError(
        f"{place}: the header names {len(dense)} of the {DENSE} numbers and {len(categorical)} of the {CATEGORICAL} "
        f"categories. Name them I1 to I{DENSE} and C1 to C{CATEGORICAL}."
    )


def _chosen_lines(path: Path, header: _Header, split: str, limit: int | None) -> Iterator[tuple[int, str]]:
    """Chooses lines before they are parsed, so that a small limit on a huge file is quick."""

    def lines() -> Iterator[tuple[int, str]]:
        rows = (line for line in read_lines(path, strip=False) if line[0] > header.line and _is_row(line[1]))
        return (line for row, line in enumerate(rows) if in_split(row, split))

    if not limit or (total := sum(1 for _ in lines())) <= limit:
        return lines()
    return (line for row, line in enumerate(lines()) if row * limit % total < limit)


def _is_row(text: str) -> bool:
    # The first test is for speed: few rows have an `l`, which no number or hash has.
    is_header = ("l" in text or "L" in text) and _HEADER.match(text)
    return not is_header and not _EMPTY.match(text)


def _parse(path: Path, header: _Header, number: int, fields: list[str]) -> tuple[int, list[float | None], list[int]]:
    # Some programs end each row with a separator.
    if fields[header.width :] == [""]:
        fields.pop()
    if len(fields) != header.width:
        raise InputError(f"{path}:{number}: the row has {len(fields)} fields, not {header.width}. {_FORM}")
    if header.order:
        fields = [fields[position] for position in header.order]
    if (label := _label(fields[0])) is None:
        raise InputError(f"{path}:{number}: the label is '{fields[0][:20]}'. {_FORM}")
    dense = [_dense_value(field) for field in fields[1 : 1 + DENSE]]
    if "." in "".join(fields[1 : 1 + DENSE]):
        _refuse_thousands(f"{path}:{number}", fields[1 : 1 + DENSE])
    if None in dense:
        column = 1 + dense.index(None)
        position = header.order[column] if header.order else column
        raise InputError(f"{path}:{number}: '{fields[column][:20]}' in field {position + 1} is not a number. {_FORM}")
    return label, dense, [zlib.crc32(field.lower().encode()) for field in fields[1 + DENSE :]]


@lru_cache(16)
def _label(field: str) -> int | None:
    match = re.fullmatch(r"([01])([.,]0*)?([eE][-+]?0+)?", field)
    return int(match[1]) if match else None


def _refuse_thousands(place: str, counts: list[str]) -> None:
    """Among whole counts, 1.732 is more likely a spreadsheet's 1732 than a fraction."""
    pointed = [count for count in counts if "." in count]
    if all(map(_GROUPED.fullmatch, pointed)):
        raise InputError(
            f"{place}: the point in '{pointed[0]}' may stand between thousands. Save the counts without it."
        )


# The values are counts, so a few thousand of them make up most of a file.
@lru_cache(1 << 14)
def _dense_value(field: str) -> float | None:
    """Returns log(1 + x), with an empty or negative x as 0. Returns None if the field is not a number."""
    try:
        value = float(field.removesuffix(",0") or 0)
    except ValueError:
        return None
    return math.log1p(max(value, 0)) if math.isfinite(value) else None
