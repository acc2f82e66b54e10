"""Defines the `image` task, which returns the best classes for each image."""

import io
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypedDict, cast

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
    Resources,
    Signature,
    Tensor,
    fingerprint,
    image_files,
    span,
)
from loadstone_suts.image.processor import read_recipe
from loadstone_suts.ranking import rank
from loadstone_suts.runtimes.buckets import Buckets
from loadstone_suts.runtimes.network import Calibration, Forward, Head, Network, PixelScaling, Probes
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import GraphOptions, Task

_MOST_CALIBRATION_IMAGES = 500


class _Config(TypedDict, total=False):
    id2label: dict[str, str]
    num_labels: int
    num_channels: int
    # Only timm writes the rest.
    pretrained_cfg: dict[str, object]
    num_classes: int
    label_names: list[str]


class ImageOptions(GraphOptions):
    preprocess: ImageRecipe | None = None
    """An image recipe or its name, in place of the checkpoint's own."""
    end_to_end: bool = False
    """Take the encoded image, so that decoding and preprocessing are timed."""
    pixel_bytes: bool = False
    """Take pixels as bytes, a quarter of the size, and normalise them on the device."""
    top_k: Count = 5
    """How many classes to return, best first, with their scores."""
    label_offset: int = 0
    """Added to the model's class ids: -1 if its class 0 is a background that the labels lack."""
    calibration: Annotated[
        list[InputPath], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
    ] = Field(default_factory=list)
    """For int8: one or more folders of images that are not in the evaluation set. Up to 500 are used."""


class Image(Task):
    """Any transformers or timm image classifier. It ranks the classes itself."""

    Options = ImageOptions
    options: ImageOptions
    head = Head(
        name="classifier",
        auto_class="AutoModelForImageClassification",
        architectures=("ForImageClassification", "ForImageClassificationWithTeacher"),
        suggestion="microsoft/resnet-50",
    )

    def describe(self) -> Description:
        options = self.options
        names = self._class_names()
        kept = (min(options.top_k, len(names)),)
        if options.end_to_end:
            inputs = {"image": Tensor(shape=(-1,), dtype="uint8")}
        else:
            inputs = {"pixel_values": self._host_recipe.tensor}
        outputs = {"classes": Tensor(shape=kept, dtype="int32"), "scores": Tensor(shape=kept)}
        return Description(
            name=options.name,
            signature=Signature(inputs=inputs, outputs=outputs),
            image=self._host_recipe,
            labels={number + options.label_offset: name for number, name in names.items()},
            calibration=[fingerprint(file) for file in self._calibration_files],
        )

    def resources(self) -> Resources:
        if "pretrained_cfg" in self._config and find_spec("timm") is None:
            raise InputError(f"{self.options.name} is a timm checkpoint. Run: pip install timm")
        if self.options.precision == "int8" and not self.options.calibration:
            raise InputError(
                "int8 needs images to calibrate on. Set model.calibration to a folder of 30 to 500 images "
                "that are not in the evaluation set."
            )
        return super().resources()

    def network(self) -> Network:
        recipe = self._recipe
        channels = recipe.tensor.shape[0]
        return Network(
            cache_name="image",
            checkpoint=self.checkpoint,
            head=self.head,
            outputs=("logits",),
            free_axes={0: "batch"},
            probes=self._probes,
            disagreement=poor_correlation,
            export_settings=(self._recipe.tensor.shape,),
            image_inputs=("pixel_values",),
            pixel_scaling=PixelScaling(recipe.mean[:channels], recipe.scale[:channels]),
            buckets=Buckets(self._made_up_batch),
            calibration=self._calibration(),
        )

    def output_settings(self) -> list[object]:
        behaviour = self.options.model_dump(include={"precision", "end_to_end", "top_k", "label_offset"})
        return [behaviour, self._recipe.model_dump(), self._calibration_files]

    def predictor(self, forward: Forward) -> Forward:
        options = self.options

        def predict(batch: Arrays) -> Arrays:
            if options.end_to_end:
                with span("decode"):
                    batch = {"pixel_values": self._decode(batch["image"])}
            return rank(forward(batch)["logits"], options.top_k, options.label_offset, logits=True)

        return predict

    def check(self, sample: Arrays) -> None:
        for encoded in sample.get("image", ()):
            ImageRecipe.identify(encoded.tobytes())

    def example(self) -> Arrays:
        if not self.options.end_to_end:
            return super().example()
        import PIL.Image

        file = io.BytesIO()
        PIL.Image.new("RGB", (500, 375), "grey").save(file, "JPEG")
        return {"image": np.frombuffer(file.getvalue(), np.uint8)[None]}

    def _class_names(self) -> dict[int, str]:
        config = self._config
        if names := config.get("id2label"):
            return {int(number): name for number, name in names.items()}
        if config.get("num_classes") == 0:
            raise InputError(f"{self.options.name} has no trained classifier. Choose a checkpoint that has one.")
        count = config.get("num_classes") or config.get("num_labels", 2)
        return dict(enumerate(config.get("label_names") or [""] * count))

    def _decode(self, images: NDArray[Any]) -> NDArray[Any]:
        recipe = self._host_recipe
        return np.stack([recipe.normalise(recipe.pixels(encoded.tobytes())) for encoded in images])

    def _made_up_batch(self) -> Arrays:
        noise = np.random.default_rng(0).integers(0, 256, (3, *self._recipe.size, 3), np.uint8)
        return {"pixel_values": np.stack(list(map(self._host_recipe.normalise, noise)))}

    def _probes(self) -> Probes:
        noise = np.random.default_rng(0).standard_normal((5, *self._recipe.tensor.shape), np.float32)
        return Probes(to_export={"pixel_values": noise[:2]}, to_check={"pixel_values": noise[2:]})

    def _calibration(self) -> Calibration | None:
        if not self._calibration_files:
            return None
        recipe = self._recipe

        def read(files: Sequence[Path]) -> Arrays:
            return {"pixel_values": np.stack([recipe.normalise(recipe.read(file)) for file in files])}

        return Calibration(self._calibration_files, "images", read, recipe.model_dump(), libraries=("pillow",))

    @cached_property
    def _config(self) -> _Config:
        return cast(_Config, self.config)

    @cached_property
    def _recipe(self) -> ImageRecipe:
        # The config is read first, so that another kind of checkpoint is refused as that, and not for its recipe.
        grey = self._config.get("num_channels") == 1
        recipe = self.options.preprocess or read_recipe(self.checkpoint)
        if grey:
            recipe = recipe.model_copy(update={"color": "grey"})
        if (recipe.layout, recipe.dtype) != ("chw", "float32"):
            raise InputError("model.preprocess: a Hugging Face classifier takes `layout: chw` and `dtype: float32`.")
        return recipe

    @cached_property
    def _host_recipe(self) -> ImageRecipe:
        """Returns the part of the recipe that comes before the network."""
        if not self.options.pixel_bytes:
            return self._recipe
        return self._recipe.model_copy(
            update={"layout": "hwc", "dtype": "uint8", "mean": (0, 0, 0), "scale": (1, 1, 1)}
        )

    @cached_property
    def _calibration_files(self) -> list[Path]:
        if self.options.precision != "int8":
            return []
        files = [file for path in self.options.calibration for file in image_files(path)]
        count = min(len(files), _MOST_CALIBRATION_IMAGES)
        return [files[number * len(files) // count] for number in range(count)]
