"""Reads a checkpoint's preprocessor_config.json as a recipe, without transformers."""

from typing import Any

import numpy as np

from loadstone import Checkpoint, ImageRecipe, InputError

# Pillow's numbers for its filters.
_METHODS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area"}
# In older files a size is a bare number. For these processors it is the shorter side, and for others a square.
_BY_SHORTER_SIDE = ("ConvNext", "MobileNet", "MobileViT", "CLIP", "Bit", "PoolFormer", "Levit")


def read_recipe(checkpoint: Checkpoint) -> ImageRecipe:
    settings = checkpoint.json("preprocessor_config.json")
    try:
        return ImageRecipe.model_validate(_geometry(settings) | _values(settings))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{checkpoint.name} has no preprocessor_config.json that amounts to a resize and a centre crop. "
            "Set model.preprocess, for example to mlperf-pytorch."
        ) from error


def _kind(settings: dict[str, Any]) -> str:
    return settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""


def _geometry(settings: dict[str, Any]) -> dict[str, Any]:
    kind = _kind(settings)
    size, method = settings["size"], _METHODS[settings.get("resample", 2)]
    if isinstance(size, int):
        size = {"shortest_edge": size} if kind.startswith(_BY_SHORTER_SIDE) else {"height": size, "width": size}
    side = size.get("shortest_edge") or size["height"]
    if settings.get("crop_pct") and not (kind.startswith("ConvNext") and side >= 384):
        return {"size": side, "resize": int(side / settings["crop_pct"]), "method": method}
    if not (settings.get("do_center_crop") and (crop := settings.get("crop_size"))):
        return {"size": (side, size.get("width", side)), "method": method}
    return {
        "size": crop if isinstance(crop, int) else (crop["height"], crop["width"]),
        "resize": side * 256 // 224 if kind.startswith("Levit") else side,
        "keep_aspect": "shortest_edge" in size,
        "method": method,
    }


def _values(settings: dict[str, Any]) -> dict[str, Any]:
    step = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    normalised = settings.get("do_normalize", True) and "image_mean" in settings
    # MobileViT's processor saves a mean that it never applies.
    normalised = normalised and not _kind(settings).startswith("MobileViT")
    mean, deviation = (settings["image_mean"], settings["image_std"]) if normalised else (0, 1)
    # EfficientNet's processor may shift by one, and divide by the deviation a second time.
    mean = np.add(mean, bool(settings.get("rescale_offset")))
    deviation = np.power(deviation, 1 + bool(settings.get("include_top")))
    return {
        "mean": np.broadcast_to(mean / step, 3).tolist(),
        "scale": np.broadcast_to(deviation / step, 3).tolist(),
        "color": "bgr" if settings.get("do_flip_channel_order") else "rgb",
    }
