"""Reads users' histories as the `behaviour` data set."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputError, InputFile, TableRows, fingerprint
from loadstone_datasets.recommendation.base import ClickDataset, in_split, needed_tables
from loadstone_datasets.recommendation.ids import hash_ids
from loadstone_datasets.recommendation.negatives import FeedbackOptions, draw_negatives
from loadstone_datasets.spread import spread

_IDS = re.compile(r"\d{1,9}(?:[\s,]+\d{1,9})*")
_FIELDS = ("items", "categories", "item", "category", "label")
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


class Behaviour(ClickDataset):
    """Users' histories, for `din` and `dien`. A sample is a history, and its next item among untouched ones."""

    Options = BehaviourOptions
    options: BehaviourOptions

    def open(self, model: Description) -> None:
        options = self.options
        self._tables = needed_tables(model, "A behaviour file", {"history", "candidate"}, "din or dien")
        history = model.signature.inputs["history"]
        assert history is not None
        self._history_length = history.shape[0]
        beside = options.path.with_name(f"{options.path.name.partition('.')[0]}_item2attributes.json")
        attributes = options.attributes
        if attributes is None and beside.is_file():
            attributes = beside
        self._categories = _read_categories(attributes) if attributes else {}
        table = TableRows(options.path, wanted=(*_FIELDS, "user"), mend=_mended)
        lines = [self._parse(*row) for row in _read_rows(options.path, table)]
        if table.totals_note:
            self.warn(table.totals_note)
        self._catalogue = sorted({item for line in lines for item in line.steps[:, 0].tolist()})
        self._samples = spread(list(self._candidates(lines)), options.limit, "samples", self.warn)
        if not self._samples:
            raise InputError(f"{options.path} has no samples for `split: {options.split}`. {_FORM}")
        self._files = [options.path, attributes]
        self._labels: dict[int, NDArray[Any]] = {}
        self.warn_if_trained_on(model, fingerprint(options.path), options.split)
        self.choose_metrics(model, labelled=True)

    def __len__(self) -> int:
        return len(self._samples)

    def sample(self, index: int) -> Arrays:
        line, step = self._samples[index]
        recent = line.steps[max(0, step - self._history_length) : step]
        history = np.full((1, self._history_length, 2), -1, np.int32)
        history[0, : len(recent)] = recent
        count = self.options.negatives if line.label is None else 0
        others = draw_negatives([line.user, step], self._catalogue, set(line.steps[:, 0].tolist()), count)
        candidates = np.concatenate([line.steps[step : step + 1], self._with_categories(others)])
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
        return fingerprint(self._files, self.options.model_dump(exclude={"path", "attributes"}), self._history_length)

    def _candidates(self, lines: list[_Line]) -> Iterator[tuple[_Line, int]]:
        """Yields each sample's line, and the step that is its candidate."""
        for row, line in enumerate(lines):
            last = len(line.steps) - 1
            if line.label is None:
                first, stop = {"all": (1, last + 1), "train": (1, last), "test": (last, last + 1)}[self.options.split]
                yield from ((line, step) for step in range(first, stop))
            elif in_split(row, self.options.split):
                yield line, last

    def _parse(self, number: int, fields: list[str]) -> _Line:
        place = f"{self.options.path}:{number}"
        if len(fields) not in (1, 5) or not all(_IDS.fullmatch(field) for field in fields if field):
            raise InputError(f"{place}: cannot read {';'.join(fields)[:60]!r}. {_FORM}")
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
        for key, largest, table in zip(
            ("items", "categories"), line.steps.max(0), self._tables["history"], strict=True
        ):
            if largest >= table.rows:
                raise InputError(
                    f"{place}: the id {largest} is outside the model's table of {table.rows:,} {key}. "
                    f"Raise model.{key} or model.table_scale."
                )
        return line

    def _with_categories(self, items: list[int]) -> NDArray[np.int32]:
        return np.array([(item, self._categories.get(item, 0)) for item in items], np.int32).reshape(-1, 2)


def _mended(text: str) -> str:
    # pandas writes a column of ids as floats if one is missing.
    text = re.sub(r"\.0\b", "", text.strip())
    # Quotes matter only around commas that may part cells. Elsewhere a spreadsheet may quote each id of a list.
    return text if "," in text and ";" not in text and text.count('"') % 2 == 0 else text.replace('"', "")


def _read_rows(path: Path, table: TableRows) -> Iterator[tuple[int, list[str]]]:
    names = [name.lower() for name in table.names]
    order = [names.index(name) for name in _FIELDS] if {*_FIELDS} <= {*names} else []
    # A header such as `user,item,rating` is no title: the lines beneath it are no histories.
    if not order and names and (sum(map(bool, names)) > 2 or names[0].startswith("user")):
        raise InputError(f"{path}:{table.header_line}: cannot read {';'.join(names)[:60]!r}. {_FORM}")
    is_labelled = table.separator == ";" or order or _has_labelled_rows(table)
    for number, fields in table.rows():
        if not is_labelled:
            yield number, [" ".join(fields).replace('"', "").strip()]
        elif order and len(fields) > max(order):
            yield number, [fields[position] for position in order]
        else:
            yield number, fields[:5] if fields[5:] == [""] else fields


def _has_labelled_rows(table: TableRows) -> bool:
    """Says whether tabs or commas part a line's five fields, and not just one id from the next."""
    rows = [fields for _, fields in islice(table.rows(), 1000)]
    has_lists = any(len(fields) > 3 and re.search(r"\d[ ,]+\d", fields[0]) for fields in rows)
    return has_lists or all(fields[4:] in (["0"], ["1"], ["0", ""], ["1", ""]) for fields in rows)


def _read_categories(path: Path) -> dict[int, int]:
    try:
        return {int(item): int(np.int32(ids[-1])) for item, ids in json.loads(path.read_bytes()).items() if ids}
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(f'{path} cannot be read ({error}). Write it as {{"ITEM": [ATTRIBUTE, ...], ...}}.') from error
