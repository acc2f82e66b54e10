"""Streams Criteo's click logs into fixed-width rows on disk, so that a file may be larger than memory."""

import logging
import math
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import InputError, TableRows, cached
from loadstone_datasets.recommendation.base import in_split

DENSE, CATEGORICAL = 13, 26
_ROW = np.dtype([("label", "u1"), ("dense", "<f4", DENSE), ("categorical", "<u4", CATEGORICAL)])
_FORM = "A row is a label of 0 or 1, then 13 numbers and 26 categories, which may be empty, all between tabs."
_FIELDS = 1 + DENSE + CATEGORICAL
_LABELS = ("label", "labels", "click", "clicked")
# Where files were joined, a header may come again in another spelling.
_HEADER = re.compile(r'[" ]*label|.*[\t,;][" ]*(label|click(ed)?)[" ]*([\t,;]|$)|[" ]*click', re.IGNORECASE)
_NUMBERED_NAME = re.compile(
    r"(?:(?P<dense>i|int|integer|dense)|c|cat|categorical|sparse)(?:feature)?(?P<number>\d{1,2})"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_ROWS_PER_WRITE = 8192
# Raise this when parsing changes, so that older rows are not reused.
_CACHE_VERSION = 3


@dataclass(frozen=True)
class _Header:
    width: int = _FIELDS
    # The positions of the label, the numbers and the categories, unless they come in that order.
    order: list[int] | None = None


def read_rows(path: Path, digest: str, split: str, limit: int | None, warn: Callable[[str], None]) -> NDArray[Any]:
    def build(folder: Path) -> None:
        if path.stat().st_size > 100e6:
            logging.getLogger("loadstone").info("Reading %s. This happens once.", path.name)
        table = TableRows(path, wanted=_LABELS)
        header = _read_header(f"{path}:{table.header_line}", table.names)
        rows = (_parse(path, header, *row) for row in table.rows(_chosen_lines(table, split, limit)))
        with (folder / "rows").open("wb") as file:
            while chunk := list(islice(rows, _ROWS_PER_WRITE)):
                file.write(np.array(chunk, _ROW).tobytes())
            if not file.tell():
                raise InputError(f"{path} has no rows for `split: {split}`. {_FORM}")
        (folder / "note").write_text(table.totals_note or "", "utf-8")

    folder = cached("criteo", [digest, split, limit, path.name, _CACHE_VERSION], build)
    if note := (folder / "note").read_text("utf-8"):
        warn(note)
    return np.memmap(folder / "rows", _ROW, "r")


def _read_header(place: str, written: list[str]) -> _Header:
    names = [re.sub(r"[\W_]", "", name).lower() for name in written]
    if sum(map(bool, names)) < _FIELDS - 1:
        # Any such line is a title.
        return _Header()
    names = names if names[-1] else names[:-1]
    label = next((names.index(name) for name in _LABELS if name in names), None)
    if label is None:
        raise InputError(f"{place}: the header has no `label`, as in Kaggle's test set. Use the training set.")
    dense: dict[int, int] = {}
    categorical: dict[int, int] = {}
    for position, name in enumerate(names):
        if match := _NUMBERED_NAME.fullmatch(name):
            (dense if match["dense"] else categorical)[int(match["number"])] = position
    if (len(dense), len(categorical)) == (DENSE, CATEGORICAL):
        order = [label, *(group[key] for group in (dense, categorical) for key in sorted(group))]
        return _Header(len(names), order)
    if label == 0 and len(names) == _FIELDS:
        return _Header()
    raise InputError(
        f"{place}: the header names {len(dense)} of the {DENSE} numbers and {len(categorical)} of the {CATEGORICAL} "
        f"categories. Name them I1 to I{DENSE} and C1 to C{CATEGORICAL}."
    )


def _chosen_lines(table: TableRows, split: str, limit: int | None) -> Iterator[tuple[int, str]]:
    """Chooses lines before they are parsed, so that a small limit on a huge file is quick."""

    def lines() -> Iterator[tuple[int, str]]:
        rows = (line for line in table.lines() if not _is_header(line[1]))
        return (line for row, line in enumerate(rows) if in_split(row, split))

    if not limit or (total := sum(1 for _ in lines())) <= limit:
        return lines()
    return (line for row, line in enumerate(lines()) if row * limit % total < limit)


def _is_header(text: str) -> bool:
    # The first test is for speed: few rows have an `l`, which no number or hash has.
    return ("l" in text or "L" in text) and bool(_HEADER.match(text))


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
    written = "".join(fields[1 : 1 + DENSE])
    if "." in written or "," in written:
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
    for mark, name in ((".", "point"), (",", "comma")):
        marked = [count for count in counts if mark in count]
        if marked and all(map(_GROUPED.fullmatch, marked)):
            raise InputError(
                f"{place}: the {name} in '{marked[0]}' may stand between thousands. Save the counts without it."
            )


# The values are counts, so a few thousand of them make up most of a file.
@lru_cache(1 << 14)
def _dense_value(field: str) -> float | None:
    """Returns log(1 + x), with an empty or negative x as 0. Returns None if the field is not a number."""
    try:
        value = float(field.replace(",", ".") or 0)
    except ValueError:
        return None
    return math.log1p(max(value, 0)) if math.isfinite(value) else None
