"""Picks a value out of a reply's JSON by a path such as `predictions[0].label`."""

import re
from typing import Any

from loadstone.protocols.json_values import ERROR_KEYS, refuse_error

# The step that turns an object of scores by class, as TorchServe writes one, into its classes from the best down.
RANKED = "ranked()"
_EVERY = "*"
_INDEX = re.compile(r"-?[0-9]+")
_BRACKETED_INDEX = re.compile(r"\[(-?[0-9]+|\*)\]")


class JsonPath:
    def __init__(self, text: str) -> None:
        self.text = text
        self._steps = _BRACKETED_INDEX.sub(r".\1", text).removeprefix("$.").removeprefix(".").split(".")
        self.has_index = any(map(_INDEX.fullmatch, self._steps))

    def pick(self, document: Any) -> Any:
        """Gives the value, or None if there is none. Raises InputError if an object on the way reports an error."""
        # A key may itself have dots or brackets.
        is_key = isinstance(document, dict) and self.text in document
        return _follow(document, [self.text] if is_key else self._steps)


def holds_scores_by_name(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(type(score) in (int, float) for score in value.values())


def _follow(value: Any, steps: list[str]) -> Any:
    for position, step in enumerate(steps):
        if isinstance(value, dict):
            if step == RANKED:
                value = sorted(value, key=value.__getitem__, reverse=True) if holds_scores_by_name(value) else None
                continue
            if step not in ERROR_KEYS:
                refuse_error(value)
            value = value.get(step)
        elif not isinstance(value, list):
            return None
        elif _INDEX.fullmatch(step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            rest = steps[position + 1 :] if step == _EVERY else steps[position:]
            return _follow_each(value, rest)
    return value


def _follow_each(entries: list[Any], steps: list[str]) -> list[Any] | None:
    picked = []
    for entry in entries:
        if (value := _follow(entry, steps)) is None:
            return None
        picked.append(value)
    return picked
