"""An image classifier on ONNX Runtime. Each export and quantisation is checked when built, then cached."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from loadstone import Arrays, Checkpoint, ImageRecipe, Placement, cached
from loadstone_suts.hub.agreement import check_agreement
from loadstone_suts.onnx_sessions import SharedSession, open_session, quietly

_FILE = "model.onnx"
# Raise this when the export or the quantisation changes, so that older files are not reused.
_RECIPE = 1
_CHECKED_IMAGES = 8


def load_onnx(
    checkpoint: Checkpoint, weights: str, recipe: ImageRecipe, calibration: Sequence[Path]
) -> Callable[[Placement], Callable[[Arrays], Arrays]]:
    """In int8 if there are calibration images."""
    shape = recipe.tensor.shape
    folder = exported = cached(
        "image-onnx",
        [weights, shape, _RECIPE],
        lambda draft: _export(checkpoint, shape, draft),
        ["torch", "transformers"],
    )
    if calibration:
        folder = cached(
            "image-int8",
            [exported.name, recipe.model_dump(), calibration, _RECIPE],
            lambda draft: _quantise(checkpoint, exported / _FILE, recipe, calibration, draft),
            ["onnx", "onnxruntime", "pillow"],
        )
    return SharedSession(folder / _FILE).instance


def _export(checkpoint: Checkpoint, shape: tuple[int, ...], folder: Path) -> None:
    import torch

    from loadstone_suts.hub.networks import export
    from loadstone_suts.image.torch_runtime import forward, read_network

    network = read_network(checkpoint, dtype=torch.float32, attn_implementation="eager")
    noise = np.random.default_rng(0).standard_normal((5, *shape), np.float32)
    export(network, {"pixel_values": noise[:2]}, ["logits"], {0: "batch"}, folder / _FILE)
    other = {"pixel_values": noise[2:]}
    check_agreement(checkpoint.name, "fp32", forward(network, other), open_session(folder / _FILE)(other))


def _quantise(checkpoint: Checkpoint, source: Path, recipe: ImageRecipe, images: Sequence[Path], folder: Path) -> None:
    logging.getLogger("loadstone").info("Quantising the model to int8 on %d images. This happens once.", len(images))
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    def batch(files: Sequence[Path]) -> Arrays:
        return {"pixel_values": np.stack([recipe.normalise(recipe.read(file)) for file in files])}

    model = onnx.load(source)
    operators = [node.op_type for node in model.graph.node]
    # A transformer's residual sums have outliers that int8 cannot hold, so only its products are quantised.
    convolutional = operators.count("Conv") > operators.count("MatMul")
    batches = (batch([file]) for file in images)
    with quietly():
        # Without reduce_range, per-channel weights overflow AVX2's 16-bit sums.
        quantize_static(
            model,
            folder / _FILE,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=None if convolutional else ["MatMul"],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )
    some = batch(images[:_CHECKED_IMAGES])
    check_agreement(checkpoint.name, "int8", open_session(source)(some), open_session(folder / _FILE)(some))
