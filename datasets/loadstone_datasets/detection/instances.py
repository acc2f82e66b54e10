"""Holds a file of COCO instances, and scores boxes against it with pycocotools."""

import io
from collections import defaultdict
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, PositiveInt, model_validator

# A box as pycocotools takes it.
_CocoBox: TypeAlias = dict[str, Any]


class Picture(BaseModel):
    id: int | str
    file_name: str
    height: PositiveInt
    width: PositiveInt

    def bbox(self, top: float, left: float, bottom: float, right: float) -> list[float]:
        """Turns corners, as fractions, into left, top, width and height in pixels."""
        return [left * self.width, top * self.height, (right - left) * self.width, (bottom - top) * self.height]


class Category(BaseModel):
    id: int
    name: str


class Annotation(BaseModel):
    image_id: int | str
    category_id: int
    # Left, top, width and height.
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class Instances(BaseModel):
    images: list[Picture]
    categories: list[Category]
    annotations: list[Annotation]

    @model_validator(mode="after")
    def _ids_are_known(self) -> Self:
        images, categories = {image.id for image in self.images}, {category.id for category in self.categories}
        if len(images) < len(self.images):
            raise ValueError("two images have one id")
        for number, annotation in enumerate(self.annotations):
            if annotation.image_id not in images or annotation.category_id not in categories:
                raise ValueError(f"annotations.{number} names an image or a category that is not listed")
        return self

    def mean_precisions(self, found: Mapping[int | str, NDArray[Any]]) -> tuple[float, float] | None:
        """Gives mAP and AP50 over these images, or None if they have no objects.

        For each image's id, `found` has rows of top, left, bottom and right as fractions, then score and category.
        """
        images = [image for image in self.images if image.id in found]
        numbers = {image.id: number for number, image in enumerate(images)}
        truths = defaultdict(list)
        for each in self.annotations:
            if each.image_id in numbers:
                truths[each.category_id].append({**each.model_dump(mode="json"), "image_id": numbers[each.image_id]})
        if not truths:
            return None
        owners = np.repeat(np.arange(len(images)), [len(found[image.id]) for image in images])
        rows = np.concatenate([found[image.id] for image in images])
        # One category at a time, since pycocotools holds kilobytes for each box that it is given.
        tables = []
        for category in sorted(truths):
            chosen = rows[:, 5].astype(int) == category
            boxes = [
                {"image_id": number, "category_id": category, "score": score, "bbox": images[number].bbox(*corners)}
                for number, (*corners, score, _) in zip(owners[chosen].tolist(), rows[chosen].tolist(), strict=True)
            ]
            tables.append(_precisions(category, truths[category], boxes))
        # A category whose only objects are crowds has -1 throughout.
        scored = np.array([table for table in tables if table.min() >= 0])
        if not len(scored):
            return None
        return 100 * float(scored.mean()), 100 * float(scored[:, 0].mean())


def _precisions(category: int, truths: list[_CocoBox], boxes: list[_CocoBox]) -> NDArray[np.float64]:
    """Gives a category's precision at each overlap from 0.5, and each recall."""
    from pycocotools.cocoeval import COCOeval

    images = {box["image_id"] for box in (*truths, *boxes)}
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(category, images, truths), _indexed(category, images, boxes), "bbox")
        # The first range is objects of any size, and the last limit is 100 boxes. mAP uses no others.
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = evaluation.params.maxDets[-1:]
        evaluation.evaluate()
        evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"]).squeeze()


def _indexed(category: int, images: set[int], boxes: list[_CocoBox]) -> Any:
    from pycocotools.coco import COCO

    index = COCO()
    index.dataset = {
        "images": [{"id": number} for number in images],
        "categories": [{"id": category}],
        # Numbered from 1, since pycocotools takes a match with number 0 for none.
        "annotations": [
            {**box, "id": number, "area": abs(box["bbox"][2] * box["bbox"][3])} for number, box in enumerate(boxes, 1)
        ],
    }
    index.createIndex()
    return index
