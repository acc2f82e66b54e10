"""mAP, worked out one category at a time, beside pycocotools' own over all at once."""

import tracemalloc

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from loadstone_datasets.detection.instances import Instances

SIDE = 128


def document(images, categories, annotations):
    return {
        "info": {},
        "images": [{"id": number, "file_name": "a.jpg", "height": SIDE, "width": SIDE} for number in range(images)],
        "categories": [{"id": number, "name": str(number)} for number in range(categories)],
        "annotations": [
            {**each, "id": number, "area": each["bbox"][2] * each["bbox"][3]}
            for number, each in enumerate(annotations, 1)
        ],
    }


def rows_by_image(images, boxes):
    rows = {number: [] for number in range(images)}
    for box in boxes:
        left, top, width, height = np.divide(box["bbox"], SIDE)
        rows[box["image_id"]].append([top, left, top + height, left + width, box["score"], box["category_id"]])
    return {number: np.array(each, "<f4").reshape(-1, 6) for number, each in rows.items()}


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_are_those_of_pycocotools(seed):
    draw = np.random.default_rng(seed)

    def box(image, category, **more):
        return {"image_id": int(image), "category_id": category, "bbox": draw.integers(20, 28, 4).tolist(), **more}

    # Category 2 is never found, 3 has only crowds, and 4 has no objects. Image 8 has no objects, and 0 no boxes.
    truths = [
        box(draw.integers(8), category, iscrowd=category == 3 or draw.random() < 0.1) for category in [0, 1, 2, 3] * 15
    ]
    # Scores tie, and one image has more boxes of a category than are counted.
    boxes = [box(draw.integers(1, 9), category, score=draw.integers(8) / 8) for category in [0, 1, 3, 4] * 30]
    boxes += [box(1, 0, score=draw.integers(8) / 8) for _ in range(120)]
    whole = COCO()
    whole.dataset = document(9, 5, truths)
    found = Instances.model_validate(whole.dataset).mean_precisions(rows_by_image(9, boxes))
    whole.createIndex()
    evaluation = COCOeval(whole, whole.loadRes(boxes), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] > 0.01
    assert found == pytest.approx(100 * evaluation.stats[:2], abs=1e-9)


def test_a_box_takes_little_memory_to_score():
    truths = [{"image_id": number, "category_id": number, "bbox": [0, 0, 8, 8]} for number in range(40)]
    boxes = [{**truth, "image_id": image, "score": 1} for truth in truths for image in range(40)]
    instances, rows = Instances.model_validate(document(40, 40, truths)), rows_by_image(40, boxes)
    tracemalloc.start()
    try:
        instances.mean_precisions(rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak / len(boxes) < 2000
