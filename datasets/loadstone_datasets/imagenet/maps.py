"""Reads a file that gives each image its label: MLPerf's val_map.txt, or a table such as Kaggle's."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from loadstone import InputError, TableFile, image_files, read_lines
from loadstone_datasets.imagenet.classes import SYNSET, class_numbers
from loadstone_datasets.imagenet.listing import MAP_NAME, Entry

_KAGGLE_MAP, _KAGGLE_CLASSES = "loc_val_solution.csv", "LOC_synset_mapping.txt"
# A name may hold spaces and commas without quotes, so such a map is not a table: only its last word is the label.
_MAP_LINE = re.compile(r'"?(?P<file>.+?)"?(?:\s*[,;]\s*|\s+)"?(?P<label>\d{1,7})"?')
_FILE_COLUMNS = ("filename", "file", "path", "filepath", "image", "image_id", "image_path", "image_name", "id")
_LABEL_COLUMNS = (
    *("label_id", "class_id", "class_index", "category_id", "label", "labels", "class", "target", "category"),
    *("synset", "wnid", "PredictionString", "class_name"),
)
_FORM = "Each line is a file's name, a space and a class number; or the file is a table with a column of each."


def find_map(path: Path) -> Path | None:
    if not path.is_dir():
        return None
    files = {file.name.lower(): file for file in path.iterdir()}
    return files.get(MAP_NAME) or files.get(_KAGGLE_MAP)


def find_classes(map_file: Path | None) -> Path | None:
    if map_file and map_file.name.lower().startswith("loc_") and map_file.with_name(_KAGGLE_CLASSES).is_file():
        return map_file.with_name(_KAGGLE_CLASSES)
    return None


def read_map(folder: Path, file: Path, names: Mapping[int, str], warn: Callable[[str], None]) -> list[Entry]:
    if file.suffix.lower() == ".parquet":
        return _read_table(_Images(folder), file, names, warn, spaced=False)
    # A spreadsheet saves an empty row as its separators.
    lines = [(number, text) for number, text in read_lines(file) if text.strip(",;")]
    if not lines:
        raise InputError(f"{file} lists no images. {_FORM}")
    head = [_MAP_LINE.fullmatch(text) for _, text in islice(lines, 2)]
    if head[0] and any(line and _is_file(folder, line["file"]) for line in head):
        return [_read_line(folder, f"{file}:{number}", text) for number, text in lines]
    spaced = not re.search(r"[,;\t|]", lines[-1][1])
    return _read_table(_Images(folder), file, names, warn, spaced=spaced)


def _read_line(folder: Path, place: str, text: str) -> Entry:
    line = _MAP_LINE.fullmatch(text)
    if line is None:
        raise InputError(f"{place}: cannot read {text[:60]!r}. {_FORM}")
    name = line["file"].replace("\\", "/")
    if not _is_file(folder, name):
        raise _missing(place, folder / name)
    return Entry(folder / name, name, int(line["label"]), place)


class _Images:
    """Finds an image by its path or, as Kaggle names them, by its name without folder or suffix."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str) -> Path | None:
        name = name.replace("\\", "/")
        if _is_file(self.folder, name):
            return self.folder / name
        alike = self._by_short_name.get(name, [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_short_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for file in image_files(self.folder):
            for name in (file.name, file.stem):
                files.setdefault(name, []).append(file)
        return files


def _read_table(
    images: _Images, file: Path, names: Mapping[int, str], warn: Callable[[str], None], *, spaced: bool
) -> list[Entry]:
    mend = (lambda text: "\t".join(text.rsplit(maxsplit=1))) if spaced else None
    table = TableFile(file, wanted=(*_FILE_COLUMNS, *_LABEL_COLUMNS), mend=mend)
    if any(images.find(name) for name in table.names if not name.isdecimal()):
        # Where labels are names, the first row looks like a header.
        table = TableFile(file, header_line=0, mend=mend)
    if table.totals_note:
        warn(table.totals_note)
    # Images may be named by number, and then a label can look like one too.
    named = table.find(*_FILE_COLUMNS)
    candidates = [named, *table.names] if named else table.names
    found = next((name for name in candidates if images.find(str(table.first(name)).strip())), None)
    file_column = found or candidates[0]
    others = [name for name in table.names if name != file_column]
    label_column = table.find(*_LABEL_COLUMNS) or (others[0] if len(others) == 1 else None)
    if label_column is None or label_column == file_column:
        raise InputError(
            f"{table.place(0)}: the columns are {table.names!s:.200}, and none is known to hold the labels. "
            f"Head it `label`. {_FORM}"
        )
    labels = _labels(table, label_column, names, warn)
    entries = []
    for row, cell in enumerate(table.cells(file_column).to_pylist()):
        if (image := images.find(str(cell))) is None:
            raise _missing(table.place(row), images.folder / str(cell))
        name = image.relative_to(images.folder) if image.is_relative_to(images.folder) else image
        entries.append(Entry(image, name.as_posix(), labels[row], table.place(row)))
    return entries


def _labels(table: TableFile, column: str, names: Mapping[int, str], warn: Callable[[str], None]) -> list[int]:
    if table.kind(column) != "text":
        numbers = table.numbers(column).astype(float)
        if (faulty := ~((numbers >= 0) & (numbers < 1e7) & (numbers == np.rint(numbers)))).any():
            raise InputError(f"{table.place(int(faulty.argmax()))}: '{column}' is no class number. Count them from 0.")
        return list(map(int, numbers))
    texts = [str(cell or "") for cell in table.cells(column).to_pylist()]
    if "" in texts:
        raise InputError(f"{table.place(texts.index(''))}: '{column}' is empty. Fill it in, or remove the row.")
    # Kaggle follows a synset with its boxes.
    texts = [synset[0] if (synset := SYNSET.match(text)) else text for text in texts]
    numbered = class_numbers(table.path, sorted(set(texts)), names, warn)
    return [numbered[text] for text in texts]


def _is_file(folder: Path, name: str) -> bool:
    # Path.is_file would raise for text that is too long to be a name.
    return os.path.isfile(folder / name.replace("\\", "/"))  # noqa: PTH113


def _missing(place: str, file: Path) -> InputError:
    return InputError(f"{place}: {file!s:.300} does not exist. Restore it, or remove the line.")
