"""Reads ONNX Runtime's profile as spans, with FLOPs estimated from shapes."""

import json
import math
import time
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from loadstone import Span

_SUFFIX = "_kernel_time"


class _Arguments(TypedDict):
    op_name: str
    output_size: NotRequired[str]
    # Each entry maps one tensor's type to its shape.
    input_type_shape: NotRequired[list[dict[str, list[int]]]]
    output_type_shape: NotRequired[list[dict[str, list[int]]]]


class _Event(TypedDict):
    """Holds one event of Chrome's trace format, whose times are in microseconds."""

    name: str
    ts: int
    dur: int
    tid: int
    args: _Arguments


def read_profile(session: Any) -> list[Span]:
    origin = session.get_profiling_start_time_ns() - (time.time_ns() - time.perf_counter_ns())
    events = json.loads(Path(session.end_profiling()).read_bytes())
    return [_span(event, origin) for event in events if event.get("cat") == "Node" and event["name"].endswith(_SUFFIX)]


def _span(event: _Event, origin: int) -> Span:
    arguments, start = event["args"], origin + 1000 * event["ts"]
    inputs = [shape for entry in arguments.get("input_type_shape", ()) for shape in entry.values()]
    outputs = [shape for entry in arguments.get("output_type_shape", ()) for shape in entry.values()]
    details = {
        "layer": event["name"].removesuffix(_SUFFIX),
        "shapes": [shape for shape in inputs if shape],
        "bytes": int(arguments.get("output_size", 0)),
        "flops": _flops(arguments["op_name"], inputs, outputs) if inputs and outputs else 0,
    }
    return Span(arguments["op_name"], "operator", start, start + 1000 * event["dur"], event["tid"], details)


def _flops(operator: str, inputs: list[list[int]], outputs: list[list[int]]) -> int:
    """Counts two for each multiplication of a product or convolution. Weights that were packed ahead are not listed."""
    if "MatMul" in operator or "Gemm" in operator:
        return 2 * math.prod(outputs[0]) * inputs[0][-1]
    weights = next((shape for shape in inputs[1:] if len(shape) == len(inputs[0])), None)
    if operator.endswith("Conv") and weights:
        return 2 * math.prod(outputs[0]) * math.prod(weights[1:])
    return 0
