"""Streams Criteo's click logs into fixed-width rows on disk, so that a file may be larger than memory."""

import logging
import math
import re
import zlib
from collections.abc import Iterator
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
# A header, which comes again where files were joined, or a row that a spreadsheet left empty.
_NOT_A_ROW = re.compile(r'[" ]*label|[\s",;]*$', re.IGNORECASE)
_ROWS_PER_WRITE = 8192
# Raise this when parsing changes, so that older rows are not reused.
_CACHE_VERSION = 1


def read_rows(path: Path, digest: str, split: str, limit: int | None) -> NDArray[Any]:
    def build(folder: Path) -> None:
        if path.stat().st_size > 100e6:
            logging.getLogger("loadstone").info("Reading %s. This happens once.", path.name)
        rows = (_parse(path, *row) for row in read_table(path, _chosen_lines(path, split, limit)))
        with (folder / "rows").open("wb") as file:
            while chunk := list(islice(rows, _ROWS_PER_WRITE)):
                file.write(np.array(chunk, _ROW).tobytes())
            if not file.tell():
                raise InputError(f"{path} has no rows for `split: {split}`. {_FORM}")

    return np.memmap(cached("criteo", [digest, split, limit, _CACHE_VERSION], build) / "rows", _ROW, "r")


def _chosen_lines(path: Path, split: str, limit: int | None) -> Iterator[tuple[int, str]]:
    """Chooses lines before they are parsed, so that a small limit on a huge file is quick."""

    def lines() -> Iterator[tuple[int, str]]:
        rows = (line for line in read_lines(path, strip=False) if not _NOT_A_ROW.match(line[1]))
        return (line for row, line in enumerate(rows) if in_split(row, split))

    if not limit or (total := sum(1 for _ in lines())) <= limit:
        return lines()
    return (line for row, line in enumerate(lines()) if row * limit % total < limit)


def _parse(path: Path, number: int, fields: list[str]) -> tuple[int, list[float | None], list[int]]:
    # Some programs end each row with a separator.
    if fields[_FIELDS:] == [""]:
        fields.pop()
    fields[0] = fields[0].removesuffix(".0")
    if len(fields) != _FIELDS:
        raise InputError(f"{path}:{number}: the row has {len(fields)} fields, not {_FIELDS}. {_FORM}")
    if fields[0] not in ("0", "1"):
        raise InputError(f"{path}:{number}: the label is '{fields[0][:20]}'. {_FORM}")
    dense = [_dense_value(field) for field in fields[1 : 1 + DENSE]]
    if None in dense:
        column = 1 + dense.index(None)
        raise InputError(f"{path}:{number}: '{fields[column][:20]}' in field {column + 1} is not a number. {_FORM}")
    return int(fields[0]), dense, [zlib.crc32(field.lower().encode()) for field in fields[1 + DENSE :]]


# The values are counts, so a few thousand of them make up most of a file.
@lru_cache(1 << 14)
def _dense_value(field: str) -> float | None:
    """Returns log(1 + x), with an empty or negative x as 0. Returns None if the field is not a number."""
    try:
        value = float(field or 0)
    except ValueError:
        return None
    return math.log1p(max(value, 0)) if math.isfinite(value) else None
