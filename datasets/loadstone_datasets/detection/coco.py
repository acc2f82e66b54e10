"""Defines the `coco` plugin."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic import Field, TypeAdapter

from loadstone import (
    Arrays,
    Count,
    Dataset,
    Description,
    InputError,
    InputFile,
    InputPath,
    Metric,
    Options,
    fingerprint,
    require,
)
from loadstone_datasets.detection.instances import Instances
from loadstone_datasets.inspection import image_sizes
from loadstone_datasets.json_documents import read_document
from loadstone_datasets.outputs import as_numbers, as_texts, is_text, require_outputs
from loadstone_datasets.spread import spread

# The category of a class that the data does not have. Such boxes are not scored.
_UNKNOWN = -1
# Scoring holds kilobytes for each box of a category. This is over what YOLO gives before it drops any.
_MOST_BOXES = 30_000


class CocoOptions(Options):
    path: InputFile
    """A JSON file of COCO instances, such as annotations/instances_val2017.json."""
    images: InputPath | None = None
    """The images' folder, if it is neither COCO's usual one nor one that is named like the file."""
    classes: list[str] = Field(default_factory=list)
    """The category's name for each of the model's class numbers, from 0, in place of the model's own names."""
    limit: Count | None = None
    """Use this many images, spread evenly over the file."""


class Coco(Dataset):
    """Images with objects' boxes in COCO's layout, scored by mean average precision. A sample is one image's file."""

    Options = CocoOptions
    options: CocoOptions
    benchmark = "yolo-95"
    metrics = (Metric("map", better="higher"), Metric("map50", better="higher"))
    outputs = ("boxes", "scores", "classes")
    json_outputs = True
    resident = 1024
    reads_whole = True
    # Why the boxes cannot be scored, if they cannot.
    _obstacle: str | None = None

    def open(self, model: Description) -> None:
        require("scores", "pycocotools")
        self._instances = read_document(self.options.path, TypeAdapter(Instances), "a file of COCO instances")
        self._images = spread(self._instances.images, self.options.limit, "images", self.warn)
        if not self._images:
            raise InputError(f"{self.options.path} lists no images. Name a file of COCO instances.")
        folder = self.options.images or self._usual_folder()
        self._files = [folder / image.file_name.replace("\\", "/") for image in self._images]
        self._sizes = image_sizes(len(self), lambda index: self._files[index].read_bytes(), self.locate)
        self._check_sizes()
        self._by_name = {_plain(category.name): category.id for category in self._instances.categories}
        self._categories = self._match_classes(dict(enumerate(self.options.classes)) or model.labels)

    def __len__(self) -> int:
        return len(self._images)

    def sample(self, index: int) -> Arrays:
        return {"image": np.array([self._files[index].read_bytes()], object)}

    def locate(self, index: int) -> str:
        return str(self._files[index])

    def reply(self, index: int, outputs: Arrays) -> bytes:
        """Returns MLPerf's form: a row of float32 for each box, with its corners as fractions."""
        require_outputs(outputs, self.outputs)
        boxes, scores = (as_numbers(name, outputs[name], "<f8").ravel() for name in ("boxes", "scores"))
        if len(scores) > _MOST_BOXES:
            raise InputError(f"an image has {len(scores):,} boxes, and may have {_MOST_BOXES:,}. Send only the best")
        categories = self._categories_of(outputs)
        finite = np.isfinite(boxes).all() and np.isfinite(scores).all()
        if not finite or not len(boxes) / 4 == len(scores) == len(categories):
            raise InputError("each box needs four finite corners, a finite score and a class")
        height, width = self._sizes[index]
        left, top, right, bottom = (boxes.reshape(-1, 4) / [width, height, width, height]).T
        columns = [np.full(len(scores), index), top, left, bottom, right, scores, categories]
        return np.stack(columns, axis=1).astype("<f4").tobytes()

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        if self._obstacle:
            self.warn(f"Nothing was scored, because {self._obstacle}")
            return {}
        rows = {index: np.frombuffer(reply, "<f4").reshape(-1, 7)[:, 1:] for index, reply in replies}
        reaches = [boxes[:, :4].max() * min(self._sizes[index]) for index, boxes in rows.items() if len(boxes)]
        inverted = sum(int((boxes[:, 2:4] < boxes[:, :2]).any(axis=1).sum()) for boxes in rows.values())
        if (reaches and max(reaches) < 2) or inverted > sum(map(len, rows.values())) / 10:
            self.warn(
                "Nothing was scored, because the boxes look like fractions, or like a corner and a size. "
                "Have the model give left, top, right and bottom, in the file's own pixels."
            )
            return {}
        try:
            precisions = self._instances.mean_precisions({self._images[index].id: rows[index] for index in rows})
        except MemoryError:
            self.warn(
                f"Nothing was scored, because {sum(map(len, rows.values())):,} boxes do not fit in memory. "
                "Have the model give only its best boxes, or set dataset.limit."
            )
            return {}
        if precisions is None:
            self.warn("Nothing was scored, because these images have no annotated objects.")
            return {}
        return dict(zip(("map", "map50"), precisions, strict=True))

    def fingerprint(self) -> str:
        return fingerprint(self._instances.model_dump(), self._files)

    def _check_sizes(self) -> None:
        resized = []
        for file, image, size in zip(self._files, self._images, self._sizes, strict=True):
            if size == (image.height, image.width):
                continue
            resized.append(f"{file} is {size[1]} by {size[0]}, but is listed as {image.width} by {image.height}.")
            if (size[0] - size[1]) * (image.height - image.width) < 0:
                raise InputError(f"{resized[-1]} EXIF orientation is ignored, as in MLPerf, so save it upright.")
        if resized:
            self.warn(f"{resized[0]} For {len(resized):,} such image(s), boxes are scaled to the listed size.")

    def _usual_folder(self) -> Path:
        path, first = self.options.path, self._images[0].file_name.replace("\\", "/")
        split = path.stem.removeprefix("instances_")
        names = (split, f"images/{split}", "images", "validation/data", "data", ".")
        folders = [root / name for name in names for root in (path.parent, path.parent.parent)]
        if folder := next((folder for folder in folders if os.path.isfile(folder / first)), None):  # noqa: PTH113
            return folder
        raise InputError(f"{path} lists {first[:80]}, which is in no usual place. Set dataset.images to its folder.")

    def _match_classes(self, labels: Mapping[int, str]) -> dict[int, int] | None:
        """Maps the model's class numbers to the data's category ids, or gives None if they are taken as they are."""
        matched = {
            number: self._by_name[_plain(name)] for number, name in labels.items() if _plain(name) in self._by_name
        }
        unmatched = [each.name for each in self._instances.categories if each.id not in matched.values()]
        if not unmatched:
            return matched
        in_order = dict(zip(sorted(labels), sorted(self._by_name.values()), strict=False))
        if matched and len(labels) == len(self._by_name) and matched.items() <= in_order.items():
            self.warn(
                f"The model has no class named {unmatched[0]!r}, so its classes are assumed to be the data's "
                "categories in order. Name them alike to be sure."
            )
            return in_order
        if matched:
            self.warn(
                f"The model has no class for {len(unmatched)} of the data's categories, such as {unmatched[0]!r}."
            )
            return matched
        remedy = "List the category of each class, from class 0, in dataset.classes."
        if named := [name for name in labels.values() if not re.fullmatch(r"LABEL_\d+|\d*", name)]:
            self._obstacle = f"the model's classes, such as {named[0]!r}, are none of the data's. {remedy}"
        else:
            self.warn(f"The model does not name its classes, so their numbers are assumed to be the ids. {remedy}")
        return None

    def _categories_of(self, outputs: Arrays) -> list[int]:
        classes = outputs["classes"]
        if is_text(classes):
            return [self._by_name.get(_plain(name), _UNKNOWN) for name in as_texts("classes", classes)]
        numbers: list[int] = as_numbers("classes", classes, "int64").ravel().tolist()
        return numbers if self._categories is None else [self._categories.get(number, _UNKNOWN) for number in numbers]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
