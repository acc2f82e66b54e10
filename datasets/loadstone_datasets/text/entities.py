"""Makes and scores the replies of models that tag words. Whole entities are compared, and never tags."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from loadstone import Arrays, InputError, Metric
from loadstone_datasets.outputs import as_texts, pick_output

# IOB1, IOB2, IOBES and BILOU all fit it.
TAG = re.compile(r"O|[BIESLU]-\S+")


class Entity(NamedTuple):
    type: str
    start: int
    stop: int


def entities(tags: Sequence[str]) -> set[Entity]:
    """An entity starts at `B-`, or at an `I-` that does not continue one. A tag with no prefix counts as `I-`."""
    found: list[Entity] = []
    is_open = False
    for position, tag in enumerate(tags):
        prefix, kind = _parts(tag)
        if tag == "O":
            is_open = False
            continue
        if is_open and prefix in "IEL" and found[-1].type == kind:
            found[-1] = found[-1]._replace(stop=position + 1)
        else:
            found.append(Entity(kind, position, position + 1))
        is_open = prefix in "BI"
    return set(found)


class Entities:
    """The reply is a sentence's tags in UTF-8, with spaces between them."""

    metrics = tuple(Metric(name, better="higher") for name in ("f1", "precision", "recall"))
    outputs = ("tags",)

    def __init__(
        self, tags: Sequence[Sequence[str]], model_labels: Mapping[int, str], warn: Callable[[str], None]
    ) -> None:
        self._tags, self._warn = tags, warn
        self._types = {_parts(tag)[1] for sentence in tags for tag in sentence} - {"O"}
        own = {_parts(tag)[1] for tag in model_labels.values()} - {"O"}
        if own and (unknown := self._types - own):
            warn(
                f"The model has no tags for the data's {sorted(unknown)}, only for {sorted(own)}. They count as missed."
            )

    def reply(self, index: int, outputs: Arrays) -> bytes:
        # One string, or one for each word.
        line = " ".join(as_texts("tags", pick_output(outputs, "tags", text=True))).encode()
        if (count := len(line.split())) != len(self._tags[index]):
            raise InputError(f"the sentence has {len(self._tags[index])} words, but the reply has {count} tags")
        return line

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        right = given = true = 0
        given_types: set[str] = set()
        for index, reply in replies:
            ours, theirs = entities([tag.decode() for tag in reply.split()]), entities(self._tags[index])
            right, given, true = right + len(ours & theirs), given + len(ours), true + len(theirs)
            given_types |= {entity.type for entity in ours}
        if not true:
            self._warn("Nothing was scored, because the data has no entities.")
            return {}
        if given_types and given_types.isdisjoint(self._types):
            self._warn(
                f"Nothing was scored, because the model's types {sorted(given_types)} are none of the data's "
                f"{sorted(self._types)}. Name them alike."
            )
            return {}
        return {
            "f1": 200 * right / (given + true),
            "precision": 100 * right / max(1, given),
            "recall": 100 * right / true,
        }


def _parts(tag: str) -> tuple[str, str]:
    return (tag[0], tag[2:]) if tag != "O" and TAG.fullmatch(tag) else ("I", tag)
