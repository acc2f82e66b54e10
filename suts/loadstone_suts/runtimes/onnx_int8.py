"""Quantises an ONNX file to int8."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from loadstone import Arrays
from loadstone_suts.runtimes.onnx_sessions import open_session

# A tensor whose largest channel is this many times its median one is worth an extra multiplication.
_OUTLIER_RATIO = 12


def write_dynamic_int8(source: Path, target: Path, probe: Arrays) -> None:
    """Quantises the matrix products, whose inputs are then scaled afresh for each batch."""
    model = onnx.load(source)
    _shrink_outliers(model, probe, scratch=target)
    with _quietly():
        # Without reduce_range, per-channel weights overflow AVX2's 16-bit sums and the outputs are noise.
        quantize_dynamic(
            model,
            target,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
        )


def write_static_int8(source: Path, target: Path, batches: Iterator[Arrays]) -> None:
    """Quantises with fixed scales, which are measured on these batches."""
    model = onnx.load(source)
    operators = [node.op_type for node in model.graph.node]
    # A transformer's residual sums have outliers that int8 cannot hold, so only its products are quantised.
    convolutional = operators.count("Conv") > operators.count("MatMul")
    with _quietly():
        # Without reduce_range, per-channel weights overflow AVX2's 16-bit sums.
        quantize_static(
            model,
            target,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=None if convolutional else ["MatMul"],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the root logger, through which the quantiser gives advice that does not apply to our exports."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _shrink_outliers(model: onnx.ModelProto, probe: Arrays, scratch: Path) -> None:
    """Shrinks a product's outsize input channels and grows the matching weights, which leaves it unchanged.

    An activation gets one int8 scale, so a few huge channels would leave the others almost no levels.
    """
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    peaks = _channel_peaks(model, list(dict.fromkeys(node.input[0] for node in products)), probe, scratch)
    for name, peak in peaks.items():
        excess = peak / max(float(np.median(peak)), 1e-6)
        if excess.max() < _OUTLIER_RATIO:
            continue
        # The square root shares the range evenly between activation and weight.
        scale = np.sqrt(excess.clip(min=1)).astype(np.float32)
        users = [node for node in products if node.input[0] == name]
        tamed, factor = f"{name}.tamed", f"{name}.factor"
        graph.initializer.append(numpy_helper.from_array(1 / scale, factor))
        for node in users:
            # A copy under a new name, since layers may share a weight.
            grown = numpy_helper.to_array(weights[node.input[1]]) * scale[:, None]
            node.input[:] = [tamed, f"{node.output[0]}.weight"]
            graph.initializer.append(numpy_helper.from_array(grown, node.input[1]))
        graph.node.insert(list(graph.node).index(users[0]), helper.make_node("Mul", [name, factor], [tamed]))
    used = {name for node in graph.node for name in node.input}
    for name in weights.keys() - used:
        graph.initializer.remove(weights[name])


def _channel_peaks(model: onnx.ModelProto, names: list[str], probe: Arrays, scratch: Path) -> dict[str, NDArray[Any]]:
    """Returns the largest magnitude that each channel of each named tensor reaches on the probe."""
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    onnx.save(model, scratch)
    del model.graph.output[len(model.graph.output) - len(names) :]
    seen = open_session(scratch)(probe)
    return {name: np.abs(seen[name]).reshape(-1, seen[name].shape[-1]).max(axis=0) for name in names}
