"""Reads MovieLens ratings as the `movielens` data set."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputError, InputPath, fingerprint, read_lines, read_table
from loadstone_datasets.recommendation.base import ClickDataset, needed_tables
from loadstone_datasets.recommendation.negatives import FeedbackOptions, draw_negatives
from loadstone_datasets.spread import spread

_FILE_NAMES = ("ratings.csv", "ratings.dat", "u.data")
_WHOLE_NUMBER = re.compile(r"\d{1,18}")
_STARS = re.compile(r"\d(?:[.,]\d+)?")
# For a row's user, film, rating and time.
_CELL_FORMS = (_WHOLE_NUMBER, _WHOLE_NUMBER, _STARS, _WHOLE_NUMBER)
_FORM = (
    "A line is just a user, a film, a rating and a time, in that order, as in MovieLens's ratings.csv, "
    "ratings.dat or u.data."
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
        self.file = _find_ratings(options.path)
        ratings = _read_ratings(self.file)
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


def _read_ratings(file: Path) -> NDArray[np.int64]:
    """Returns a row of user, film and time for each rating."""
    ratings = np.fromiter(_ratings(file), (np.int64, 3))
    if not len(ratings):
        raise InputError(f"{file} holds no ratings. {_FORM}")
    return ratings


def _ratings(file: Path) -> Iterator[tuple[int, int, int]]:
    # ratings.dat has `::` between its cells, and a table's separator is a single character.
    lines = ((number, text.replace('"', "").rstrip(",;").replace("::", "\t")) for number, text in read_lines(file))
    for number, row in read_table(file, lines, separators="\t;, "):
        cells = [cell for cell in row if cell]
        if len(cells) == len(_CELL_FORMS) and all(map(re.Pattern.fullmatch, _CELL_FORMS, cells)):
            user, film, _, time = cells
            yield int(user), int(film), int(time)
        elif not _is_header(cells):
            text = next(text for line, text in read_lines(file) if line == number)
            raise InputError(f"{file}:{number}: cannot read {text[:60]!r}. {_FORM}")


def _is_header(cells: list[str]) -> bool:
    return cells[0].lower().startswith("user") and not any(map(_WHOLE_NUMBER.fullmatch, cells))
