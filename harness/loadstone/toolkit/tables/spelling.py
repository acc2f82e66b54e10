"""Recognises the ways in which people spell a table's names and numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

# In lower case.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
BOOLEANS = ("false", "true")
# Any of these may stand between thousands, as may the mark that is not the decimal one.
GROUPING = " \u00a0\u202f'\u2019"
OTHER_MARK = {".": ",", ",": "."}
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def number_pattern(mark: str) -> str:
    """Returns the pattern of a number with this decimal mark. Both Python and pyarrow can match it."""
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{GROUPING}][0-9]{{3}})+"
    return f"(?i)^[-+\u2212]?(?:(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)$"


_NUMBERS = {mark: re.compile(number_pattern(mark)) for mark in OTHER_MARK}


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _NUMBERS.values())


def is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not is_number(cell) and cell.lower() not in (*MISSING, *BOOLEANS)


def is_total(cells: Sequence[str]) -> bool:
    """Says whether a row is a spreadsheet's totals."""
    sums = [cell for cell in cells[1:] if cell]
    return bool(_TOTAL.fullmatch(cells[0]) and sums and all(map(is_number, sums)))


def totals_note(path: Path) -> str:
    return f"The last row of {path.name} was taken for its totals, and left out. If it is data, move it up a row."


def shown_mark(cells: Iterable[str]) -> str | None:
    """Returns the decimal mark that these cells prove, as 1,5 does and 1,500 does not, if they agree."""
    fits = {tuple(mark for mark, pattern in _NUMBERS.items() if pattern.match(cell)) for cell in set(cells)}
    proven = [marks[0] for marks in fits if len(marks) == 1]
    return proven[0] if len(proven) == 1 else None


def folded(name: str) -> str:
    """Returns a name without its case, spaces and punctuation, so that `User ID` is `userId`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name
