"""The `image` plugin."""

import io
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from loadstone import (
    Arrays,
    Count,
    Description,
    ImageRecipe,
    InputError,
    InputPath,
    Placement,
    Resources,
    Signature,
    Tensor,
    fingerprint,
    image_files,
    span,
)
from loadstone_suts.hub.base import HubModel, HubOptions
from loadstone_suts.image.processor import read_recipe
from loadstone_suts.ranking import rank

_MOST_CALIBRATION_IMAGES = 500


class ImageOptions(HubOptions):
    preprocess: ImageRecipe | None = None
    """An image recipe or its name, in place of the checkpoint's own."""
    end_to_end: bool = False
    """Take the encoded image, so that decoding and preprocessing are timed."""
    top_k: Count = 5
    """How many classes to return, best first, with their scores."""
    label_offset: int = 0
    """Added to the model's class ids: -1 if its class 0 is a background that the labels lack."""
    calibration: Annotated[
        list[InputPath], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
    ] = Field(default_factory=list)
    """For int8: one or more folders of images that are not in the evaluation set. Up to 500 are used."""


class Image(HubModel):
    """Any Hugging Face image classifier. It ranks the classes itself."""

    Options = ImageOptions
    options: ImageOptions
    architectures = ("ForImageClassification", "ForImageClassificationWithTeacher")
    head = "classifier"
    suggestion = "microsoft/resnet-50"

    def describe(self) -> Description:
        options = self.options
        names = self._config.get("id2label") or dict.fromkeys(map(str, range(self._config.get("num_labels", 2))), "")
        kept = (min(options.top_k, len(names)),)
        inputs = (
            {"image": Tensor(shape=(-1,), dtype="uint8")}
            if options.end_to_end
            else {"pixel_values": self._recipe.tensor}
        )
        outputs = {"classes": Tensor(shape=kept, dtype="int32"), "scores": Tensor(shape=kept)}
        return Description(
            name=options.name,
            signature=Signature(inputs=inputs, outputs=outputs),
            image=self._recipe,
            labels={int(number) + options.label_offset: name for number, name in names.items()},
            calibration=[fingerprint(file) for file in self._calibration_files],
        )

    def resources(self) -> Resources:
        if self.options.precision == "int8" and not self.options.calibration:
            raise InputError(
                "int8 needs images to calibrate on. Set model.calibration to a folder of 30 to 500 images "
                "that are not in the evaluation set."
            )
        return super().resources()

    def load(self) -> None:
        self._weights = fingerprint(self._checkpoint.weights(), self._config)
        self._open: Callable[[Placement], Callable[[Arrays], Arrays]]
        if self._runtime == "onnx":
            from loadstone_suts.image.onnx_runtime import load_onnx

            self._open = load_onnx(self._checkpoint, self._weights, self._recipe, self._calibration_files)
        else:
            from loadstone_suts.image.torch_runtime import load_torch

            self._open = load_torch(self._checkpoint, self._devices, self.options.precision)

    def fingerprint(self) -> str:
        behaviour = self.options.model_dump(include={"precision", "end_to_end", "top_k", "label_offset"})
        return fingerprint(self._weights, self._runtime, behaviour, self._recipe.model_dump(), self._calibration_files)

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays]:
        forward, options = self._open(placement), self.options

        def predict(batch: Arrays) -> Arrays:
            if options.end_to_end:
                with span("decode"):
                    batch = {"pixel_values": self._decode(batch["image"])}
            return rank(forward(batch)["logits"], options.top_k, options.label_offset)

        return predict

    def check(self, sample: Arrays) -> None:
        for encoded in sample.get("image", ()):
            ImageRecipe.identify(encoded.tobytes())

    def example(self) -> Arrays:
        if not self.options.end_to_end:
            return super().example()
        import PIL.Image

        PIL.Image.new("RGB", (500, 375), "grey").save(file := io.BytesIO(), "JPEG")
        return {"image": np.frombuffer(file.getvalue(), np.uint8)[None]}

    def _decode(self, images: NDArray[Any]) -> NDArray[Any]:
        return np.stack([self._recipe.normalise(self._recipe.pixels(encoded.tobytes())) for encoded in images])

    @cached_property
    def _recipe(self) -> ImageRecipe:
        recipe = self.options.preprocess or read_recipe(self._checkpoint)
        if self._config.get("num_channels") == 1:
            recipe = recipe.model_copy(update={"color": "grey"})
        if (recipe.layout, recipe.dtype) != ("chw", "float32"):
            raise InputError("model.preprocess: a Hugging Face classifier takes `layout: chw` and `dtype: float32`.")
        return recipe

    @cached_property
    def _calibration_files(self) -> list[Path]:
        if self.options.precision != "int8":
            return []
        files = [file for path in self.options.calibration for file in image_files(path)]
        count = min(len(files), _MOST_CALIBRATION_IMAGES)
        return [files[number * len(files) // count] for number in range(count)]
