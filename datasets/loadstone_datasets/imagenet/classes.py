"""Reads a list of classes, and finds the numbers of classes that are given by name."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from loadstone import InputError, read_lines

SYNSET = re.compile(r"n\d{8}")
_IMAGENET_CLASSES = 1000
_HEADER = re.compile(
    r'(?:"?(?:(?:class|label|category)[ _]?)?(?:id|index|name|class|label|category|synset)"?[,;\t ]*)+', re.I
)
_NUMBERED = re.compile(r'"?(\d{1,7})"?\s*[,;:\t]\s*"?(.*?)"?')
# Keras's file gives each number a synset and a name.
_JSON_CLASSES: TypeAdapter[list[str] | dict[int, str | list[str]]] = TypeAdapter(list[str] | dict[int, str | list[str]])


def read_classes(file: Path) -> dict[int, str]:
    # A spreadsheet saves an empty row as its separators, and that is no class.
    lines = [text for _, text in read_lines(file) if text.strip(",;")]
    if file.suffix.lower() == ".json":
        try:
            listed = _JSON_CLASSES.validate_python(json.loads("\n".join(lines)))
        except (ValueError, RecursionError) as error:
            raise InputError(f'{file} is no list of classes. Write ["cat", ...] or {{"0": "cat", ...}}.') from error
        pairs = enumerate(listed) if isinstance(listed, list) else listed.items()
        return {number: name if isinstance(name, str) else " ".join(name) for number, name in pairs}
    if lines and _HEADER.fullmatch(lines[0]):
        del lines[0]
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    return numbered if sorted(numbered) == list(range(len(lines))) else dict(enumerate(lines))


def class_numbers(
    path: Path, found: list[str], names: Mapping[int, str], warn: Callable[[str], None]
) -> dict[str, int]:
    """Numbers the classes found in `path` by the known `names`, else by their own numbers, else in sorted order."""
    known: dict[str, set[int]] = {}
    for number, name in names.items():
        synset, _, rest = name.partition(" ")
        aliases = [synset, *rest.split(",")] if SYNSET.fullmatch(synset) else [name, *name.split(",")]
        for alias in aliases:
            known.setdefault(_folded(alias), set()).add(number)
    if all(len(known.get(_folded(name), ())) == 1 for name in found):
        return {name: min(known[_folded(name)]) for name in found}
    if all(name.isdecimal() for name in found):
        return {name: int(name) for name in found}
    synsets = all(SYNSET.fullmatch(name) for name in found)
    classes = _IMAGENET_CLASSES if synsets else len(names) or len(found)
    if len(found) != classes:
        stray = next(name for name in found if len(known.get(_folded(name), ())) != 1)
        raise InputError(
            f"{path} has {len(found)} of {classes} {'class folders' if path.is_dir() else 'classes'}, so the number of "
            f"'{stray}' cannot be told. Set dataset.classes to a file with a class on each line, such as "
            "synset_words.txt, or name the classes by number."
        )
    if not synsets:
        warn(
            f"Classes were numbered in the sorted order of their names, with '{min(found)}' as 0. "
            "dataset.classes gives another order."
        )
    return {name: number for number, name in enumerate(sorted(found))}


def _folded(name: str) -> str:
    return name.strip().casefold().replace("_", " ")
