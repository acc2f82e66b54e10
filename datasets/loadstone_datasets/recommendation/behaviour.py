"""The `behaviour` plugin."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputError, InputFile, fingerprint, read_lines
from loadstone_datasets.recommendation.base import Clicks, in_split, needed_tables
from loadstone_datasets.recommendation.ids import hash_ids
from loadstone_datasets.recommendation.negatives import FeedbackOptions, draw_negatives
from loadstone_datasets.spread import spread

_IDS = re.compile(r"\d{1,9}(?:[\s,]+\d{1,9})*")
_FORM = "A line is `user item item ...` in time order, or `items;categories;item;category;label`."


class BehaviourOptions(FeedbackOptions):
    path: InputFile
    """Lines of `user item item ...` in time order, or of `items;categories;item;category;label`."""
    attributes: InputFile | None = None
    """Each item's attributes as JSON; the last is its category. Without it, any NAME_item2attributes.json."""
    split: Literal["all", "train", "test"] = "test"
    """`test` is each user's last item, or every fifth labelled line; `train` is the rest."""


@dataclass(frozen=True)
class _Line:
    number: int
    user: int
    # Pairs of item and category. The candidate comes last.
    steps: NDArray[np.int32]
    label: int | None


class Behaviour(Clicks):
    """Users' histories, for `din` and `dien`. A sample is a history, and its next item among untouched ones."""

    Options = BehaviourOptions
    options: BehaviourOptions

    def open(self, model: Description) -> None:
        options = self.options
        self._tables = needed_tables(model, "A behaviour file", {"history", "candidate"}, "din or dien")
        history = model.signature.inputs["history"]
        assert history is not None
        self._longest = history.shape[0]
        beside = options.path.with_name(f"{options.path.name.partition('.')[0]}_item2attributes.json")
        attributes = options.attributes or (beside if beside.is_file() else None)
        self._categories = _read_categories(attributes) if attributes else {}
        lines = [self._parse(*line) for line in read_lines(options.path)]
        self._catalogue = sorted({item for line in lines for item in line.steps[:, 0].tolist()})
        self._samples = spread(list(self._cuts(lines)), options.limit, "samples", self.warn)
        if not self._samples:
            raise InputError(f"{options.path} has no samples for `split: {options.split}`. {_FORM}")
        self._identity, self._labels = [options.path, attributes], dict[int, NDArray[Any]]()
        self.warn_if_trained_on(model, fingerprint(options.path), options.split)
        self.choose_metrics(model, labelled=True)

    def __len__(self) -> int:
        return len(self._samples)

    def sample(self, index: int) -> Arrays:
        line, cut = self._samples[index]
        recent = line.steps[max(0, cut - self._longest) : cut]
        history = np.full((1, self._longest, 2), -1, np.int32)
        history[0, : len(recent)] = recent
        count = self.options.negatives if line.label is None else 0
        others = draw_negatives([line.user, cut], self._catalogue, set(line.steps[:, 0].tolist()), count)
        candidates = np.concatenate([line.steps[cut : cut + 1], self._with_categories(others)])
        self._labels[index] = np.arange(len(candidates)) < (1 if line.label is None else line.label)
        sample = {"history": history, "candidate": candidates}
        if profile := self._tables.get("sparse"):
            sample["sparse"] = hash_ids(np.full((len(candidates), len(profile)), line.user), profile)
        return sample

    def labels(self, index: int) -> NDArray[Any]:
        return self._labels[index]

    def locate(self, index: int) -> str:
        return f"{self.options.path}:{self._samples[index][0].number}"

    def fingerprint(self) -> str:
        return fingerprint(self._identity, self.options.model_dump(exclude={"path", "attributes"}), self._longest)

    def _cuts(self, lines: list[_Line]) -> Iterator[tuple[_Line, int]]:
        """Each sample's line, and the step that is its candidate."""
        for row, line in enumerate(lines):
            last = len(line.steps) - 1
            if line.label is not None:
                yield from [(line, last)] * in_split(row, self.options.split)
            else:
                first, stop = {"all": (1, last + 1), "train": (1, last), "test": (last, last + 1)}[self.options.split]
                yield from ((line, cut) for cut in range(first, stop))

    def _parse(self, number: int, text: str) -> _Line:
        place, fields = f"{self.options.path}:{number}", [field.strip() for field in text.replace('"', "").split(";")]
        if len(fields) not in (1, 5) or not all(_IDS.fullmatch(field) for field in fields if field):
            raise InputError(f"{place}: cannot read {text[:60]!r}. {_FORM}")
        numbers = [[int(word) for word in re.findall(r"\d+", field)] for field in fields]
        if len(numbers[0]) < (3 if len(fields) == 1 else 1):
            raise InputError(f"{place}: the history is empty; it needs an item before the candidate. Remove the line.")
        if len(fields) == 1:
            line = _Line(number, numbers[0][0], self._with_categories(numbers[0][1:]), None)
        else:
            items, categories, item, category, label = numbers
            if len(items) != len(categories) or len(item) != 1 or len(category) != 1 or label not in ([0], [1]):
                raise InputError(f"{place}: each item needs one category, and the label must be 0 or 1. {_FORM}")
            line = _Line(number, number, np.array([items + item, categories + category], np.int32).T, label[0])
        for key, most, table in zip(("items", "categories"), line.steps.max(0), self._tables["history"], strict=True):
            if most >= table.rows:
                raise InputError(
                    f"{place}: the id {most} is outside the model's table of {table.rows:,} {key}. "
                    f"Raise model.{key} or model.table_scale."
                )
        return line

    def _with_categories(self, items: list[int]) -> NDArray[np.int32]:
        return np.array([(item, self._categories.get(item, 0)) for item in items], np.int32).reshape(-1, 2)


def _read_categories(path: Path) -> dict[int, int]:
    try:
        return {int(item): int(np.int32(ids[-1])) for item, ids in json.loads(path.read_bytes()).items() if ids}
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(f'{path} cannot be read ({error}). Write it as {{"ITEM": [ATTRIBUTE, ...], ...}}.') from error
