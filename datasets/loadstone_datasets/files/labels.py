"""Makes and scores the replies for a file that holds each item's class, as a number or a name."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError
from loadstone_datasets.classification import OUTPUT, ClassOutput, Ranker, Ranks, top_shares
from loadstone_datasets.outputs import as_texts, is_text, pick_output

_UNKNOWN_NAME = -1
_GIVE_ORDER = "List the names in the model's order in dataset.classes."


class Classes(NamedTuple):
    # For each sample, its items' classes. Where the labels are names, these are positions in `names`.
    ids: Sequence[NDArray[np.int64]] | NDArray[np.int64]
    names: Sequence[str] = ()


def classes_of(labels: Sequence[NDArray[Any]]) -> Classes:
    """`labels` has an array for each sample. Names are numbered in the order that they first appear."""
    if not is_text(labels[0]):
        return Classes([array.ravel() for array in labels])
    names: dict[str, int] = {}
    ids = [np.array([names.setdefault(name, len(names)) for name in _names(array)], np.int64) for array in labels]
    return Classes(ids, list(names))


class Labels:
    """Compares a classifier's outputs with each item's label."""

    def __init__(
        self,
        classes: Classes,
        given_order: Mapping[int, str],
        model_order: Mapping[int, str],
        class_output: ClassOutput,
        warn: Callable[[str], None],
        *,
        has_no_offset: bool = False,
    ) -> None:
        """Each order gives the name of each class number, or is empty. A model may have no `label_offset` to set."""
        self._classes, self._warn = classes, warn
        order = {_plain(name): number for number, name in (given_order or model_order).items()}
        if not given_order:
            order |= _in_other_case(classes.names, order)
        stray = next((name for name in classes.names if name not in order), None)
        if given_order and stray is not None:
            raise InputError(f"the label {stray!r} is not in dataset.classes. Add it there, or correct the label.")
        if stray is not None and all(name.isdecimal() and len(name) < 8 for name in classes.names):
            order, stray = {name: int(name) for name in classes.names}, None
        # Why the model's numbers cannot be scored, if they cannot.
        self._obstacle: str | None = None
        matched = {name: order[name] for name in classes.names if name in order}
        if stray is not None and matched and set(matched.values()) == model_order.keys():
            others = [name for name in classes.names if name not in matched]
            warn(f"The model has no class for the labels {others!s:.200}, so they count as missed.")
            # It misses them with whichever of its own numbers it gives.
            order, stray = matched | dict.fromkeys(others, len(model_order)), None
        self._order_is_assumed = stray is not None
        if self._order_is_assumed:
            # As scikit-learn and torchvision number them.
            order = {name: number for number, name in enumerate(sorted(classes.names))}
            if model_order and (len(order) != len(model_order) or not matched.items() <= order.items()):
                self._obstacle = f"the label {stray!r} is none of the model's {list(model_order.values())!s:.200}"
        self._order = order
        self._numbers = np.array([order[name] for name in classes.names], np.int64)
        # Where the model names the given classes too, it may number them otherwise.
        own = {_plain(name).casefold(): number for number, name in model_order.items()}
        self._renumbered = {number: own.get(_plain(name).casefold()) for number, name in given_order.items()}
        if None in self._renumbered.values() or len(own) != len(model_order):
            self._renumbered = {}
        if has_no_offset and model_order and not (classes.names or self._renumbered):
            self._match_numbers(set(np.concatenate(classes.ids).tolist()), model_order)
        self._reads_names = bool(classes.names or given_order)
        self._answers_are_names = False
        self._name_ranker, self._ranker = Ranker("ids", warn), Ranker(class_output, warn, has_no_offset=has_no_offset)
        self._warn_of_similar_names()

    def reply(self, index: int, outputs: Arrays) -> bytes:
        output = pick_output(outputs, OUTPUT, text=bool(self._classes.names))
        items = len(self._classes.ids[index])
        if len(output) != items:
            raise InputError(f"it has {items} labels for {len(output)} item(s), and needs a class number for each")
        if not (self._reads_names and is_text(output)):
            return self._ranker.reply(index, outputs)
        self._answers_are_names = True
        ids = [self._order.get(name, _UNKNOWN_NAME) for name in _names(output)]
        return self._name_ranker.reply(index, {OUTPUT: np.array(ids, np.int64).reshape(output.shape)})

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        logged = dict(sorted(replies))
        if not logged:
            return {}
        ids = [self._classes.ids[index] for index in logged]
        labels = (self._numbers[np.concatenate(ids)] if self._classes.names else np.concatenate(ids)).tolist()
        if not self._answers_are_names:
            labels = [self._renumbered.get(label, label) for label in labels]
        ranker = self._name_ranker if self._answers_are_names else self._ranker
        ranks = ranker.read(logged, labels, items=list(map(len, ids)))
        if self._answers_are_names:
            return self._score_names(ranks, labels)
        if self._obstacle:
            self._warn(f"Nothing was scored, because {self._obstacle}. {_GIVE_ORDER}")
            return {}
        if self._order_is_assumed and not self._may_be_sorted_order(ranks):
            return {}
        return ranker.score(list(logged), ranks, labels)

    def _match_numbers(self, labels: set[int], model_order: Mapping[int, str]) -> None:
        """Labels that are not all the model's numbers may be its names, as 1 to 5 stars are."""
        if labels <= model_order.keys():
            return
        by_name = {_plain(name): number for number, name in model_order.items()}
        if all(str(label) in by_name for label in labels):
            self._renumbered = {label: by_name[str(label)] for label in labels}
        else:
            stray = min(labels - model_order.keys())
            self._obstacle = f"the label {stray} is none of the model's {dict(model_order)!s:.200}"

    def _score_names(self, ranks: Ranks, labels: list[int]) -> dict[str, float]:
        if all(max(ranked) == _UNKNOWN_NAME for ranked in ranks):
            self._warn(
                f"Nothing was scored, because no answer is one of the labels, such as {list(self._order)[:3]}. "
                "Name the classes as the model does."
            )
            return {}
        return top_shares(ranks, labels)

    def _may_be_sorted_order(self, ranks: Ranks) -> bool:
        names = list(self._order)
        classes = self._ranker.scored_classes or max(len(names), 1 + max(map(max, ranks)))
        if classes != len(names):
            self._warn(
                f"Nothing was scored, because the model numbers {classes} classes and the labels name {len(names)}, "
                f"such as {names[:3]}. {_GIVE_ORDER}"
            )
            return False
        self._warn(
            f"The model answers with numbers, which were assumed to count the labels in sorted order from 0: "
            f"{names!s:.200}. {_GIVE_ORDER}"
        )
        return True

    def _warn_of_similar_names(self) -> None:
        seen: dict[str, str] = {}
        for name in self._classes.names:
            first = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if first != name:
                self._warn(
                    f"The labels {first!r} and {name!r} count as two classes. If they are one, spell them alike."
                )
                return


def _in_other_case(names: Sequence[str], order: Mapping[str, int]) -> dict[str, int]:
    """Numbers the labels that differ from a class's name only in case, as `positive` does from `POSITIVE`."""
    folded = {name.casefold(): number for name, number in order.items()}
    if len(folded) != len(order):
        return {}
    return {name: folded[name.casefold()] for name in names if name.casefold() in folded}


def _names(array: NDArray[Any]) -> list[str]:
    return [_plain(text) for text in as_texts(OUTPUT, array)]


def _plain(name: str) -> str:
    """Returns a class's name without surrounding spaces, and with each accent encoded in one way."""
    return unicodedata.normalize("NFC", name).strip()
