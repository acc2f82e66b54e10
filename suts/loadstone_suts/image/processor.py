"""Reads a checkpoint's preprocessing as a recipe, without transformers or timm."""

from typing import NotRequired, TypedDict, cast

import numpy as np
from pydantic import JsonValue

from loadstone import Checkpoint, ImageRecipe, InputError

# Pillow's numbers for its filters.
_METHODS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area"}
# In older files a size is a bare number. For these processors it is the shorter side, and for others a square.
_BY_SHORTER_SIDE = ("ConvNext", "MobileNet", "MobileViT", "CLIP", "Bit", "PoolFormer", "Levit")


class _Settings(TypedDict, total=False):
    """Holds the keys of preprocessor_config.json that bear on the pixels."""

    image_processor_type: str
    feature_extractor_type: str
    size: int | dict[str, int]
    resample: int
    crop_pct: float
    do_center_crop: bool
    crop_size: int | dict[str, int]
    do_rescale: bool
    rescale_factor: float
    rescale_offset: bool
    do_normalize: bool
    image_mean: float | list[float]
    image_std: float | list[float]
    include_top: bool
    do_flip_channel_order: bool


class _TimmSettings(TypedDict):
    """Holds the keys of `pretrained_cfg`, in a timm checkpoint's config.json, that bear on the pixels."""

    input_size: list[int]
    interpolation: str
    crop_pct: NotRequired[float]
    crop_mode: NotRequired[str]
    mean: list[float]
    std: list[float]


def read_recipe(checkpoint: Checkpoint) -> ImageRecipe:
    try:
        if timm_settings := checkpoint.json("config.json").get("pretrained_cfg"):
            return ImageRecipe.model_validate(_timm_recipe(timm_settings))
        settings = cast(_Settings, checkpoint.json("preprocessor_config.json"))
        return ImageRecipe.model_validate(_geometry(settings) | _pixel_values(settings))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{checkpoint.name} has no preprocessor_config.json that amounts to a resize and a centre crop. "
            "Set model.preprocess, for example to mlperf-pytorch."
        ) from error


def _timm_recipe(settings: _TimmSettings) -> dict[str, JsonValue]:
    channels, height, width = settings["input_size"]
    mode = settings.get("crop_mode") or "center"
    if height != width or mode not in ("center", "squash"):
        raise ValueError("it is not a square resize and a centre crop")
    return {
        "size": height,
        "resize": int(height / (settings.get("crop_pct") or 0.875)),
        "keep_aspect": mode == "center",
        "method": settings["interpolation"],
        "centre": "nearest",
        "color": "grey" if channels == 1 else "rgb",
        "mean": np.broadcast_to(np.multiply(settings["mean"], 255), 3).tolist(),
        "scale": np.broadcast_to(np.multiply(settings["std"], 255), 3).tolist(),
    }


def _kind(settings: _Settings) -> str:
    return settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""


def _geometry(settings: _Settings) -> dict[str, JsonValue]:
    """Returns the recipe's keys for resizing and cropping."""
    kind = _kind(settings)
    size, method = settings["size"], _METHODS[settings.get("resample", 2)]
    if isinstance(size, int):
        size = {"shortest_edge": size} if kind.startswith(_BY_SHORTER_SIDE) else {"height": size, "width": size}
    side = size.get("shortest_edge") or size["height"]
    # From this size up, ConvNext's processor stretches the image and does not crop it.
    stretched = kind.startswith("ConvNext") and side >= 384
    if settings.get("crop_pct") and not stretched:
        return {"size": side, "resize": int(side / settings["crop_pct"]), "method": method}
    crop = settings.get("crop_size")
    if not crop or not settings.get("do_center_crop"):
        return {"size": [side, size.get("width", side)], "method": method}
    return {
        "size": crop if isinstance(crop, int) else [crop["height"], crop["width"]],
        "resize": side * 256 // 224 if kind.startswith("Levit") else side,
        "keep_aspect": "shortest_edge" in size,
        "method": method,
    }


def _pixel_values(settings: _Settings) -> dict[str, JsonValue]:
    """Returns the recipe's keys for normalising and for the order of the channels."""
    step = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    normalised = settings.get("do_normalize", True) and "image_mean" in settings
    # MobileViT's processor saves a mean that it never applies.
    if normalised and not _kind(settings).startswith("MobileViT"):
        mean, deviation = np.asarray(settings["image_mean"]), np.asarray(settings["image_std"])
    else:
        mean, deviation = np.zeros(3), np.ones(3)
    # EfficientNet's processor may shift by one, and divide by the deviation a second time.
    if settings.get("rescale_offset"):
        mean = mean + 1
    if settings.get("include_top"):
        deviation = np.power(deviation, 2)
    return {
        "mean": np.broadcast_to(mean / step, 3).tolist(),
        "scale": np.broadcast_to(deviation / step, 3).tolist(),
        "color": "bgr" if settings.get("do_flip_channel_order") else "rgb",
    }
