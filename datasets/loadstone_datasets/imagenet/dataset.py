"""Serves and scores images as the `imagenet` data set."""

import hashlib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from loadstone import (
    Arrays,
    Count,
    Dataset,
    Description,
    ImageRecipe,
    InputError,
    InputFile,
    InputPath,
    Options,
    Tensor,
    cached,
    fingerprint,
    span,
)
from loadstone_datasets import classification
from loadstone_datasets.imagenet.classes import read_classes
from loadstone_datasets.imagenet.listing import Entry, read_folder
from loadstone_datasets.imagenet.maps import find_classes, find_map, read_map
from loadstone_datasets.imagenet.store import PixelStore
from loadstone_datasets.predictions import write_predictions
from loadstone_datasets.spread import spread

_ENCODED = Tensor(shape=(-1,), dtype="uint8")
_GENERATED_IMAGES = 32
# MLPerf's performance sample count for ResNet-50.
_RESIDENT = 1024


class ImageNetOptions(Options):
    path: InputPath | None = None
    """A folder with val_map.txt, class folders or unlabelled images; or one image. Without it, generated images."""
    map: InputFile | None = None
    """A file of `name label` lines, or a table of files and labels, if it is not val_map.txt in that folder."""
    classes: InputFile | None = None
    """A class on each line, from class 0. It numbers class folders and names predictions, in place of the model."""
    limit: Count | None = None
    """Use this many images, spread evenly over the set."""
    preprocess: ImageRecipe | None = None
    """An image recipe or its name, in place of the model's."""
    encoded: bool = False
    """Send each file's bytes. That happens unasked for a model whose one input is a string, or uint8 of any length."""
    class_output: classification.ClassOutput = "auto"
    """What a classifier gives: `scores`, ranked `ids`, or class 1's `probability` or `logit`. `auto` goes by values."""


class ImageNet(Dataset):
    """Images for classification, scored by top-1 and top-5."""

    Options = ImageNetOptions
    options: ImageNetOptions
    benchmark = "resnet"
    outputs = (classification.OUTPUT,)
    json_outputs = True
    resident = _RESIDENT

    def open(self, model: Description) -> None:
        options = self.options
        inputs = list(model.signature.inputs.values())
        only_input = inputs[0] if len(inputs) == 1 else None
        # The shape of a sample, for a model that takes each file as a string.
        self._string_shape: tuple[int, ...] | None = None
        if only_input and only_input.dtype == "bytes":
            self._string_shape = (1, *only_input.zeros().shape[1:])
        elif model.takes_files and not options.preprocess:
            self._string_shape = (1,)
        self._encoded = options.encoded or self._string_shape is not None or only_input == _ENCODED
        if self._encoded and options.preprocess:
            raise InputError("dataset.preprocess does nothing when the model decodes the images. Set model.preprocess.")
        recipe = options.preprocess or model.image
        if recipe is None and self._encoded:
            recipe = ImageRecipe()
        if recipe is None:
            raise InputError(
                f"the model {model.name} does not say how its images are prepared. Set dataset.preprocess to "
                "mlperf-pytorch, mlperf-tensorflow, mlperf-onnx or a recipe of your own."
            )
        self._recipe = recipe
        path = options.path or cached("generated-images", _GENERATED_IMAGES, _generate, ["numpy", "pillow"])
        map_file = options.map or find_map(path)
        classes = options.classes or find_classes(map_file)
        self._names = (read_classes(classes) if classes else {}) or model.labels
        self._entries = self._list_images(path, map_file)
        self._warn_of_labels_beyond(model)
        self._store = PixelStore(self._entries, recipe)
        self._ranker = classification.Ranker(options.class_output, self.warn)
        self.metrics = classification.METRICS if self._entries[0].label is not None else ()
        self.generated = not options.path
        if self.generated:
            self.warn(
                "The images are generated, so only speed is measured. Accuracy needs real ones: set dataset.path."
            )
        elif not self.metrics:
            self.warn("The images have no labels, so accuracy mode only writes predictions. Add a val_map.txt.")
        if shared := len(set(model.calibration).intersection(self._store.digests)):
            self.warn(f"The model was calibrated on {shared:,} of these very images, which flatters its accuracy.")

    def __len__(self) -> int:
        return len(self._entries)

    def sample(self, index: int) -> Arrays:
        if self._string_shape:
            return {"image": np.array([self._entries[index].file.read_bytes()], object).reshape(self._string_shape)}
        if self._encoded:
            return {"image": np.fromfile(self._entries[index].file, np.uint8)[None]}
        pixels = self._store.pixels(index)
        with span("preprocess"):
            return {"pixel_values": self._recipe.normalise(pixels)[None]}

    def locate(self, index: int) -> str:
        return str(self._entries[index].file)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        return self._ranker.reply(index, outputs)

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        logged = dict(sorted(replies))
        entries = [self._entries[index] for index in logged]
        labels = [entry.label for entry in entries if entry.label is not None]
        read = self._ranker.read(logged, labels)
        predictions = [
            {"file": entry.name, "label": entry.label, "classes": ranks, "names": [*map(self._names.get, ranks)]}
            for entry, ranks in zip(entries, read, strict=True)
        ]
        write_predictions(folder, predictions)
        return self._ranker.score(list(logged), read, labels)

    def fingerprint(self) -> str:
        labels = [entry.label for entry in self._entries]
        # The recipe does not touch images that are sent encoded.
        preparation = True if self._encoded else self._recipe.model_dump()
        return fingerprint(self._store.digests, labels, preparation)

    def _warn_of_labels_beyond(self, model: Description) -> None:
        widths = [
            tensor.shape[-1]
            for tensor in model.signature.outputs.values()
            if tensor and tensor.shape and tensor.dtype.startswith("float")
        ]
        classes = max(self._names) + 1 if self._names else max(widths, default=0)
        if classes > 1 and (stray := next((entry for entry in self._entries if (entry.label or 0) >= classes), None)):
            self.warn(f"{stray.place or stray.name} has the label {stray.label}, but the model has {classes} classes.")

    def _list_images(self, path: Path, map_file: Path | None) -> list[Entry]:
        if map_file:
            entries = read_map(path, map_file, self._names, self.warn)
        else:
            entries = read_folder(path, self._names, self.warn)
        entries = spread(entries, self.options.limit, "images", self.warn)
        # A map's order is kept where it can be, because MLCommons' scorer takes a line's number for the index.
        runs = sum(1 for _ in groupby(entry.label for entry in entries))
        classes_are_mixed = runs > 2 * len({entry.label for entry in entries})
        if map_file and (len(entries) <= _RESIDENT or classes_are_mixed):
            return entries
        # LoadGen times the first samples, which in a sorted set are only the first classes.
        return sorted(entries, key=lambda entry: hashlib.sha256(bytes(Path(entry.name))).digest())


def _generate(folder: Path) -> None:
    from PIL import Image

    generator = np.random.default_rng(0)
    for number in range(_GENERATED_IMAGES):
        # Enlarged noise in a typical ImageNet size, which compresses about as a photograph does.
        noise = Image.fromarray(generator.integers(0, 256, (45, 60, 3), np.uint8))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"generated-{number}.jpg", quality=90)
