"""Recognises a folder's layout, and lists its images with their labels."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from loadstone import InputError, image_files, read_lines

MAP_NAME = "val_map.txt"
# A name may hold spaces and commas without quotes, so a map is not a table: only its last word is the label.
_MAP_LINE = re.compile(r'"?(?P<file>.+?)"?(?:\s*[,;]\s*|\s+)"?(?P<label>\d{1,7})"?')
_SYNSET = re.compile(r"n\d{8}")
_IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Entry:
    file: Path
    name: str
    label: int | None = None
    # The line of the map that lists it.
    place: str | None = None


def find_map(path: Path) -> Path | None:
    if not path.is_dir():
        return None
    return next((file for file in path.iterdir() if file.name.lower() == MAP_NAME), None)


def read_map(folder: Path, file: Path) -> list[Entry]:
    entries = []
    for number, text in read_lines(file):
        # A spreadsheet saves an empty row as its separators.
        if not text.strip(",;"):
            continue
        place = f"{file}:{number}"
        line = _MAP_LINE.fullmatch(text)
        if line is None:
            raise InputError(
                f"{place}: cannot read {text[:60]!r}. Each line is a file's name, a space and a class number."
            )
        name = line["file"].replace("\\", "/")
        if not (folder / name).is_file():
            raise InputError(f"{place}: {folder / name} does not exist. Restore it, or remove the line.")
        entries.append(Entry(folder / name, name, int(line["label"]), place))
    if not entries:
        raise InputError(f"{file} lists no images. Each line is a file's name, a space and a class number.")
    return entries


def read_folder(path: Path, names: Mapping[int, str], warn: Callable[[str], None]) -> list[Entry]:
    """Lists the images in class folders, the unlabelled images in one folder, or a single image."""
    files = image_files(path)
    if path.is_file():
        return [Entry(path, path.name)]
    parts = [file.relative_to(path).parts for file in files]
    loose = [file for file, steps in zip(files, parts, strict=True) if len(steps) == 1]
    if len(loose) == len(files):
        return [Entry(file, file.name) for file in files]
    if loose:
        raise InputError(
            f"{path} has class folders, but {loose[0].name} is in none. Move it into one, or add a {MAP_NAME}."
        )
    folders = sorted({steps[0] for steps in parts})
    if len(folders) == 1 and not names and not folders[0].isdecimal() and not _SYNSET.fullmatch(folders[0]):
        # One folder, such as `images`, is no classification.
        return [Entry(file, "/".join(steps)) for file, steps in zip(files, parts, strict=True)]
    labels = _class_numbers(path, folders, names, warn)
    return [Entry(file, "/".join(steps), labels[steps[0]]) for file, steps in zip(files, parts, strict=True)]


def _class_numbers(
    path: Path, folders: list[str], names: Mapping[int, str], warn: Callable[[str], None]
) -> dict[str, int]:
    """Numbers the folders by the classes' names, else by their own numbers, else in sorted order."""
    known: dict[str, set[int]] = {}
    for number, name in names.items():
        synset, _, rest = name.partition(" ")
        aliases = [synset, *rest.split(",")] if _SYNSET.fullmatch(synset) else [name, *name.split(",")]
        for alias in aliases:
            known.setdefault(_folded(alias), set()).add(number)
    if all(len(known.get(_folded(folder), ())) == 1 for folder in folders):
        return {folder: min(known[_folded(folder)]) for folder in folders}
    if all(folder.isdecimal() for folder in folders):
        return {folder: int(folder) for folder in folders}
    synsets = all(_SYNSET.fullmatch(folder) for folder in folders)
    classes = _IMAGENET_CLASSES if synsets else len(names) or len(folders)
    if len(folders) != classes:
        stray = next(folder for folder in folders if len(known.get(_folded(folder), ())) != 1)
        raise InputError(
            f"{path} has {len(folders)} of {classes} class folders, so the number of '{stray}' cannot be told. Set "
            "dataset.classes to a file with a class on each line, such as synset_words.txt, or name folders by number."
        )
    if not synsets:
        warn(f"Classes were numbered in the sorted order of their folders, with '{folders[0]}' as 0.")
    return {folder: number for number, folder in enumerate(folders)}


def _folded(name: str) -> str:
    return name.strip().casefold().replace("_", " ")
