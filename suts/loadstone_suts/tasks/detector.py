"""Defines the `detector` task, which finds the objects in an image file."""

import io
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, ImageRecipe, InputError, Resources, Signature, Tensor, span
from loadstone_suts.runtimes.network import Forward, Head, Network, Probes
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import Task
from loadstone_suts.tasks.detr_backbone import without_timm
from loadstone_suts.tasks.processors import as_result, read_processor

# A processor may shrink an image of a longer shape than this to nothing.
_THIN = 8


class Detector(Task):
    """A transformers object detector, such as DETR. It returns every box, with no cut by score."""

    has_int8 = False
    head = Head(
        name="detection head",
        auto_class="AutoModelForObjectDetection",
        architectures=("ForObjectDetection",),
        suggestion="facebook/detr-resnet-50",
    )

    def describe(self) -> Description:
        """A box is its left, top, right and bottom, in the file's own pixels."""
        outputs = {
            "boxes": Tensor(shape=(-1, 4)),
            "scores": Tensor(shape=(-1,)),
            "classes": Tensor(shape=(-1,), dtype="int32"),
        }
        signature = Signature(inputs={"image": Tensor(dtype="bytes")}, outputs=outputs)
        return Description(name=self.options.name, signature=signature, task="detector", labels=self.labels())

    def resources(self) -> Resources:
        # Padding changes the answers even under a mask, and few images are of one size.
        return replace(super().resources(), best_batch=1)

    def network(self) -> Network:
        return Network(
            cache_name="detector",
            checkpoint=self.checkpoint,
            head=self.head if find_spec("timm") else replace(self.head, loading=without_timm),
            outputs=("logits", "pred_boxes"),
            free_axes={0: "batch", 2: "rows", 3: "columns"},
            probes=self._probes,
            disagreement=poor_correlation,
            image_inputs=("pixel_values",),
        )

    def output_settings(self) -> list[object]:
        return [self.options.precision, self.checkpoint.json("preprocessor_config.json")]

    def predictor(self, forward: Forward) -> Forward:
        processor = self._processor

        def detect(encoded: bytes) -> Arrays:
            with span("decode"):
                image = ImageRecipe.decode(encoded)
                pixels = self._pixels(image)
            (found,) = processor.post_process_object_detection(
                as_result(forward({"pixel_values": pixels})), threshold=-1, target_sizes=[image.shape[:2]]
            )
            return {
                "boxes": np.asarray(found["boxes"].numpy(), np.float32),
                "scores": np.asarray(found["scores"].numpy(), np.float32),
                "classes": np.asarray(found["labels"].numpy(), np.int32),
            }

        def predict(batch: Arrays) -> Arrays:
            found = [detect(encoded) for encoded in batch["image"]]
            return {name: np.stack([each[name] for each in found]) for name in found[0]}

        return predict

    def check(self, sample: Arrays) -> None:
        for encoded in sample["image"]:
            rows, columns = ImageRecipe.identify(encoded)
            if max(rows, columns) > _THIN * min(rows, columns):
                try:
                    self._pixels(np.zeros((rows, columns, 3), np.uint8))
                except ValueError as error:
                    raise InputError(f"its shape of {columns} by {rows} is too thin to resize") from error

    def example(self) -> Arrays:
        import PIL.Image

        file = io.BytesIO()
        PIL.Image.new("RGB", (640, 480), "grey").save(file, "JPEG")
        return {"image": np.array([file.getvalue()], object)}

    def _pixels(self, image: NDArray[np.uint8]) -> NDArray[np.float32]:
        prepared = self._processor(image, input_data_format="channels_last", return_tensors="pt")
        return np.asarray(prepared["pixel_values"].numpy(), np.float32)

    def _probes(self) -> Probes:
        def blocks(rows: int, columns: int) -> Arrays:
            colours = np.random.default_rng(0).integers(0, 256, (rows, columns, 3), np.uint8)
            return {"pixel_values": self._pixels(colours.repeat(80, axis=0).repeat(80, axis=1))}

        return Probes(to_export=blocks(6, 7), to_check=blocks(8, 6))

    @cached_property
    def _processor(self) -> Any:
        return read_processor(self.checkpoint, "AutoImageProcessor")
