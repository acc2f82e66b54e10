"""Reads MovieLens ratings as the `movielens` data set."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputError, InputPath, TableFile, fingerprint, read_lines
from loadstone_datasets.recommendation.base import ClickDataset, needed_tables
from loadstone_datasets.recommendation.negatives import FeedbackOptions, draw_negatives
from loadstone_datasets.spread import spread

_FILE_NAMES = ("ratings.csv", "ratings.dat", "u.data")
# The names that a header may give the columns that are read.
_COLUMNS = {
    "user": ("user_id", "user", "uid", "user_idx"),
    "film": ("movie_id", "movie", "item_id", "item", "film_id", "film", "iid", "item_idx"),
    "time": ("timestamp", "time", "unix_timestamp", "ts"),
}
_MOST_STARS = 10
_FORM = (
    "A line is a user, a film, a rating and a time, as in MovieLens's ratings.csv, ratings.dat or u.data. "
    "In any other order they need a header, such as userId, movieId, rating and timestamp."
)


class MovieLensOptions(FeedbackOptions):
    path: InputPath
    """A MovieLens folder, or its file of ratings."""
    split: Literal["train", "test"] = "test"
    """`test` is each user's latest film, and `train` the earlier ones."""


class MovieLens(ClickDataset):
    """MovieLens as implicit feedback, for `ncf`. A sample is one user's rated film among unrated ones."""

    Options = MovieLensOptions
    options: MovieLensOptions

    def open(self, model: Description) -> None:
        options = self.options
        tables = needed_tables(model, "MovieLens", {"user", "item"}, "ncf")
        # `scripts/train` marks a checkpoint with its digest.
        self.file = _find_ratings(options.path)
        ratings = _read_ratings(self.file, self.warn)
        # Numbered from 0 in the order of their ids, which have gaps.
        users, films = (np.unique(ratings[:, column], return_inverse=True)[1] for column in (0, 1))
        for name, ids in (("user", users), ("item", films)):
            if ids.max() >= tables[name][0].rows:
                raise InputError(
                    f"{self.file} has {ids.max() + 1:,} {name}s, but the model's table has "
                    f"{tables[name][0].rows:,} rows. Raise model.{name}s or model.table_scale."
                )
        order = np.lexsort((films, ratings[:, 2], users))
        self._rated = np.split(films[order], np.flatnonzero(np.diff(users[order])) + 1)
        self._catalogue = list(range(films.max() + 1))
        usable = [user for user, rated in enumerate(self._rated) if options.split == "test" or len(rated) > 1]
        self._users = spread(usable, options.limit, "users", self.warn)
        self._digest = fingerprint(self.file)
        self._labels: dict[int, NDArray[Any]] = {}
        self.warn_if_trained_on(model, self._digest, options.split)
        self.choose_metrics(model, labelled=True)

    def __len__(self) -> int:
        return len(self._users)

    def sample(self, index: int) -> Arrays:
        user = self._users[index]
        rated = self._rated[user].tolist()
        testing = self.options.split == "test"
        chosen = rated[-1:] if testing else rated[:-1]
        count = self.options.negatives * len(chosen)
        films = chosen + draw_negatives([user, testing], self._catalogue, set(rated), count)
        self._labels[index] = np.arange(len(films)) < len(chosen)
        return {"user": np.array([[user]], np.int32), "item": np.array(films, np.int32)[:, None]}

    def labels(self, index: int) -> NDArray[Any]:
        return self._labels[index]

    def fingerprint(self) -> str:
        return fingerprint(self._digest, self.options.model_dump(exclude={"path"}))


def _find_ratings(path: Path) -> Path:
    if path.is_file():
        return path
    found = next((file for file in path.iterdir() if file.name.lower() in _FILE_NAMES), None)
    if found is None:
        raise InputError(f"{path} holds none of {', '.join(_FILE_NAMES)}. Name the file of ratings.")
    return found


def _read_ratings(file: Path, warn: Callable[[str], None]) -> NDArray[np.int64]:
    """Returns a row of user, film and time for each rating."""
    wanted = [name for names in _COLUMNS.values() for name in names]
    table = TableFile(file, wanted=wanted, mend=None if _is_plain_table(file) else _with_tabs)
    if table.totals_note:
        warn(table.totals_note)
    named = {what: table.find(*names) for what, names in _COLUMNS.items()}
    columns = [column for column in named.values() if column]
    if len(columns) < len(named):
        # Without all three names the order must be MovieLens's own, and the ratings must bear that out.
        usual = dict(zip(("user", "film", "rating", "time"), table.names, strict=False))
        if len(table.names) != 4 or any(column not in (None, usual[what]) for what, column in named.items()):
            raise InputError(f"{table.place(0)}: cannot read the columns {table.names!s:.200}. {_FORM}")
        stars = table.numbers(usual["rating"])
        _refuse_first(table, ~((stars >= 0) & (stars <= _MOST_STARS)), "the third cell is no rating")
        columns = [usual[what] for what in named]
    return np.stack([_whole_numbers(table, column) for column in columns], axis=1)


def _whole_numbers(table: TableFile, column: str) -> NDArray[np.int64]:
    numbers = table.numbers(column)
    is_whole = (numbers >= 0) & (numbers < 2**63) & (numbers == np.rint(numbers))
    _refuse_first(table, ~is_whole, f"'{column}' is no whole number from 0")
    return numbers.astype(np.int64)


def _refuse_first(table: TableFile, faulty: NDArray[np.bool_], fault: str) -> None:
    if faulty.any():
        raise InputError(f"{table.place(int(faulty.argmax()))}: {fault}. {_FORM}")


def _is_plain_table(file: Path) -> bool:
    """Says whether the file has one of a table's separators, and not `::`, spaces or whole rows in quotes."""
    if file.suffix.lower() in (".parquet", ".jsonl"):
        return True
    rows = [text for _, text in islice(read_lines(file), 50) if text.strip(",;")]
    is_odd = re.compile(r'.*::|"[^"]*"[,;]*$|[^,;\t|]*$|\d+ +\d+ ')
    return 2 * sum(bool(is_odd.match(text)) for text in rows) <= len(rows)


def _with_tabs(line: str) -> str:
    text = line.replace('"', "").strip().rstrip(",;")
    separator = next((mark for mark in ("::", "\t", ";") if mark in text), None)
    # A lone comma among spaces is a rating's decimal mark.
    return "\t".join(text.split(separator or ("," if text.count(",") > 1 else None)))
