"""Recognises a folder's layout, and lists its images with their labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from loadstone import InputError, image_files
from loadstone_datasets.imagenet.classes import SYNSET, class_numbers

MAP_NAME = "val_map.txt"


@dataclass(frozen=True)
class Entry:
    file: Path
    name: str
    label: int | None = None
    # The line of the map that lists it.
    place: str | None = None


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
    if len(folders) == 1 and not names and not folders[0].isdecimal() and not SYNSET.fullmatch(folders[0]):
        # One folder, such as `images`, is no classification.
        return [Entry(file, "/".join(steps)) for file, steps in zip(files, parts, strict=True)]
    labels = class_numbers(path, folders, names, warn)
    return [Entry(file, "/".join(steps), labels[steps[0]]) for file, steps in zip(files, parts, strict=True)]
