"""Holds a file of COCO instances, and scores boxes against it with pycocotools."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any, Self

from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, PositiveInt, model_validator


class Picture(BaseModel):
    id: int | str
    file_name: str
    height: PositiveInt
    width: PositiveInt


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
        from pycocotools.cocoeval import COCOeval

        images = [image for image in self.images if image.id in found]
        numbers = {image.id: number for number, image in enumerate(images)}
        truths = [
            {**each.model_dump(mode="json"), "image_id": numbers[each.image_id]}
            for each in self.annotations
            if each.image_id in numbers
        ]
        boxes = [
            {
                "image_id": numbers[image.id],
                "category_id": int(category),
                "score": score,
                "bbox": [
                    left * image.width,
                    top * image.height,
                    (right - left) * image.width,
                    (bottom - top) * image.height,
                ],
            }
            for image in images
            for top, left, bottom, right, score, category in found[image.id].tolist()
        ]
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._indexed(len(images), truths), self._indexed(len(images), boxes), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        overall, at_half = map(float, evaluation.stats[:2])
        return None if overall < 0 else (100 * overall, 100 * at_half)

    def _indexed(self, images: int, boxes: list[dict[str, Any]]) -> Any:
        from pycocotools.coco import COCO

        index = COCO()
        index.dataset = {
            "images": [{"id": number} for number in range(images)],
            "categories": [category.model_dump() for category in self.categories],
            # Numbered from 1, since pycocotools takes a match with number 0 for none.
            "annotations": [
                {**box, "id": number, "area": abs(box["bbox"][2] * box["bbox"][3])}
                for number, box in enumerate(boxes, 1)
            ],
        }
        index.createIndex()
        return index
