"""Dynamic int8 for a transformer's matrix products."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from loadstone import Arrays
from loadstone_suts.onnx_sessions import open_session, quietly

# A tensor whose largest channel is this many times its median one is worth an extra multiplication.
_OUTLIER_RATIO = 12


def quantise(source: Path, target: Path, probe: Arrays) -> None:
    model = onnx.load(source)
    _tame_outliers(model, probe, scratch=target)
    with quietly():
        # Without reduce_range, per-channel weights overflow AVX2's 16-bit sums and the answers are noise.
        quantize_dynamic(
            model,
            target,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
        )


def _tame_outliers(model: onnx.ModelProto, probe: Arrays, scratch: Path) -> None:
    """Shrink a product's outsize input channels and grow the matching weights, which leaves it unchanged.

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
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    onnx.save(model, scratch)
    del model.graph.output[len(model.graph.output) - len(names) :]
    seen = open_session(scratch)(probe)
    return {name: np.abs(seen[name]).reshape(-1, seen[name].shape[-1]).max(axis=0) for name in names}
