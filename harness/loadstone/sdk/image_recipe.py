"""Turns an encoded image into a model's input. A model hands its recipe to a data set, or applies it itself."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.options import Options, key_error
from loadstone.sdk.signature import Tensor
from loadstone.sdk.units import Count

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 150_000_000
# Pillow would also try formats that run outside programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}

_TENSORFLOW: dict[str, JsonValue] = {"resize": 256, "method": "area", "mean": [123.68, 116.78, 103.94], "scale": 1}
_NAMED: dict[str, dict[str, JsonValue]] = {
    "mlperf-pytorch": {
        "resize": 256,
        "centre": "nearest",
        "mean": [123.675, 116.28, 103.53],
        "scale": [58.395, 57.12, 57.375],
    },
    "mlperf-tensorflow": {**_TENSORFLOW, "layout": "hwc"},
    "mlperf-onnx": _TENSORFLOW,
}


def _repeated(times: int) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value] * times)


_Side = Annotated[Count, Field(le=8192)]
_Divisor = Annotated[float, Field(gt=0)]


class ImageRecipe(Options):
    """Resizes, crops the centre, then takes (pixel - mean) / scale on values from 0 to 255."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "string"], "patternProperties": {"^base$": {}}})

    size: Annotated[tuple[_Side, _Side], _repeated(2)] = (224, 224)
    resize: _Side | None = None
    keep_aspect: bool = True
    method: Literal["bilinear", "bicubic", "area", "nearest", "lanczos"] = "bilinear"
    centre: Literal["down", "nearest"] = "down"
    color: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Literal["chw", "hwc"] = "chw"
    dtype: Literal["float32", "float16", "uint8"] = "float32"
    mean: Annotated[tuple[float, float, float], _repeated(3)] = (0, 0, 0)
    scale: Annotated[tuple[_Divisor, _Divisor, _Divisor], _repeated(3)] = (1, 1, 1)

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, value: Any) -> Any:
        value = {"base": value} if isinstance(value, str) else value
        if not isinstance(value, dict) or "base" not in value:
            return value
        name = str(value["base"]).lower()
        if name not in _NAMED:
            raise ValueError(f"unknown recipe '{name}'. {suggest(name, _NAMED)}")
        return _NAMED[name] | {key: own for key, own in value.items() if key != "base"}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.resize and self.resize < max(self.size):
            raise key_error("resize", f"{self.resize} is too small to crop {list(self.size)} from. Raise it.")
        if self.dtype == "uint8" and (any(self.mean) or self.scale != (1, 1, 1)):
            raise key_error("dtype", "uint8 holds plain pixels. Set mean: 0 and scale: 1.")
        return self

    @property
    def tensor(self) -> Tensor:
        channels = 1 if self.color == "grey" else 3
        return Tensor(
            shape=(channels, *self.size) if self.layout == "chw" else (*self.size, channels), dtype=self.dtype
        )

    @property
    def geometry(self) -> dict[str, object]:
        """Gives the settings that `pixels` depends on."""
        return self.model_dump(include={"size", "resize", "keep_aspect", "method", "centre"})

    @staticmethod
    def identify(encoded: bytes) -> tuple[int, int]:
        """Returns the height and the width, or raises InputError unless the header is an image's. Decodes nothing."""
        with _opened(encoded) as file:
            return file.height, file.width

    @staticmethod
    def decode(encoded: bytes) -> NDArray[np.uint8]:
        """Returns the whole image as rows, columns and RGB. EXIF orientation is ignored, as in MLPerf."""
        with _opened(encoded) as file:
            return np.array(_rgb(file))

    def pixels(self, encoded: bytes) -> NDArray[np.uint8]:
        """Decodes, resizes and crops to rows, columns and RGB. EXIF orientation is ignored, as in MLPerf."""
        from PIL.Image import Resampling

        with _opened(encoded) as file:
            image = _rgb(file)
        width, height = self._resized(*image.size)
        rows, columns = self.size
        if width * height > MAX_PIXELS:
            raise InputError(f"its shape of {image.width} by {image.height} is too thin to resize")
        rounded = round if self.centre == "nearest" else int
        top, left = rounded((height - rows) / 2), rounded((width - columns) / 2)
        if self.method != "area":
            resized = image.resize((width, height), Resampling[self.method.upper()])
            return np.asarray(resized.crop((left, top, left + columns, top + rows)))
        down = _area_means(np.asarray(image), height, top, rows)
        return np.rint(_area_means(down.swapaxes(0, 1), width, left, columns).swapaxes(0, 1)).astype(np.uint8)

    def read(self, file: Path) -> NDArray[np.uint8]:
        """Returns the `pixels` of a file, which any error names."""
        try:
            return self.pixels(file.read_bytes())
        except (InputError, OSError) as error:
            raise InputError(f"{file}: {error}. Replace it, or remove it.") from error

    def normalise(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """Returns one item, with no batch axis. `mean` and `scale` are in the output's channel order."""
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        if self.color == "grey":
            planes = np.rint(np.tensordot([0.299, 0.587, 0.114], planes, 1))[None]
        mean, scale = np.array([self.mean, self.scale], np.float32)[:, : len(planes), None, None]
        if self.color == "bgr":
            planes = planes[::-1]
        planes = (planes - mean) / scale
        return np.ascontiguousarray(planes if self.layout == "chw" else planes.transpose(1, 2, 0), self.dtype)

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        if self.resize is None:
            return self.size[1], self.size[0]
        if not self.keep_aspect:
            return self.resize, self.resize
        shorter = min(width, height)
        return self.resize * width // shorter, self.resize * height // shorter


def image_files(path: Path) -> list[Path]:
    """Lists the images in and under a folder, in order and without hidden ones; or the one file that is named."""
    if path.is_file():
        return [path]
    files = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        files += [Path(folder, name) for name in names if Path(name).suffix.lower() in _SUFFIXES and name[0] != "."]
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(sorted(_SUFFIXES))}). Name a folder that does.")
    return sorted(files)


@contextmanager
def _opened(encoded: bytes) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    warnings.filterwarnings("ignore", module="PIL")
    try:
        with Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError:
        raise InputError(f"it is not an image in any of {', '.join(_FORMATS)}") from None
    except Exception as error:
        raise InputError(f"the image cannot be decoded ({error})") from error


def _rgb(image: "Image") -> "Image":
    from PIL.Image import fromarray

    # Pillow would clip 16-bit grey to white.
    if image.mode.startswith("I;16"):
        image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def _area_means(source: NDArray[Any], length: int, first: int, count: int) -> NDArray[np.float32]:
    """Resizes the source to `length` rows, each the mean of the area that it covers, and keeps `count` from `first`.

    This is OpenCV's INTER_AREA. Pillow's box filter differs, because it takes no fractions of a pixel.
    """
    edges = np.arange(first, first + count + 1) * (len(source) / length)
    low, high = int(edges[0]), min(len(source), int(edges[-1]) + 1)
    rows = np.arange(low, high)
    shares = (np.minimum(edges[1:, None], rows + 1) - np.maximum(edges[:-1, None], rows)).clip(min=0)
    weights = (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32)
    return np.tensordot(weights, source[low:high].astype(np.float32), 1)
