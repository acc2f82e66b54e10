"""ONNX Runtime's profile as spans, with FLOPs estimated from shapes."""

import json
import math
import time
from pathlib import Path
from typing import Any

from loadstone import Span

_SUFFIX = "_kernel_time"


def read_profile(session: Any) -> list[Span]:
    origin = session.get_profiling_start_time_ns() - (time.time_ns() - time.perf_counter_ns())
    events = json.loads(Path(session.end_profiling()).read_bytes())
    return [_span(event, origin) for event in events if event.get("cat") == "Node" and event["name"].endswith(_SUFFIX)]


def _span(event: dict[str, Any], origin: int) -> Span:
    facts, start = event["args"], origin + 1000 * event["ts"]
    inputs, outputs = (
        [shape for entry in facts.get(f"{side}_type_shape", ()) for shape in entry.values()]
        for side in ("input", "output")
    )
    details = {
        "layer": event["name"].removesuffix(_SUFFIX),
        "shapes": [shape for shape in inputs if shape],
        "bytes": int(facts.get("output_size", 0)),
        "flops": _flops(facts["op_name"], inputs, outputs) if inputs and outputs else 0,
    }
    return Span(facts["op_name"], "operator", start, start + 1000 * event["dur"], event["tid"], details)


def _flops(operator: str, inputs: list[list[int]], outputs: list[list[int]]) -> int:
    """Two for each multiplication of a product or convolution. Weights that were packed ahead are not listed."""
    if "MatMul" in operator or "Gemm" in operator:
        return 2 * math.prod(outputs[0]) * inputs[0][-1]
    weights = next((shape for shape in inputs[1:] if len(shape) == len(inputs[0])), None)
    return 2 * math.prod(outputs[0]) * math.prod(weights[1:]) if operator.endswith("Conv") and weights else 0
