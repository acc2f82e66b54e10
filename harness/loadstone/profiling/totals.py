"""Adds up one trace into the content of `profile.json`. Times are totals, in nanoseconds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final, Required, TypedDict

from loadstone.profiling.nesting import Tree
from loadstone.sdk.tracing import Span

_DESCRIBED: Final = ("type", "shapes", "operator")
_SUMMED: Final = ("flops", "bytes", "gpu_ns")


class Total(TypedDict, total=False):
    """Sums the spans of one kind that share a name. A key is absent if none of them gave it."""

    name: Required[str]
    type: str
    shapes: list[list[int]]
    operator: str
    calls: int
    ns: int
    flops: int
    bytes: int
    gpu_ns: int


class CounterMean(TypedDict):
    kernel: str
    metric: str
    mean: float


class TraceTotals(TypedDict):
    steps: dict[str, int]
    predict_ns: int
    layers: list[Total]
    operators: list[Total]
    calls: list[Total]
    kernels: list[Total]
    counters: list[CounterMean]


def add_up(tree: Tree, counters: Sequence[Span]) -> TraceTotals:
    own_time = _own_times(tree)
    steps: Counter[str] = Counter()
    totals: dict[str, dict[str, Total]] = {"layer": {}, "operator": {}, "call": {}, "kernel": {}}
    last_operators: dict[int, tuple[Span, Span]] = {}
    for span, parent in tree:
        if span.kind == "step":
            steps[span.name] += own_time[id(span)]
        elif span.kind != "run":
            _add(totals[span.kind], span.name, span, own_time[id(span)])
        if span.kind == "operator" and parent and parent.kind == "layer":
            _add_details(totals["layer"][parent.name], span)
            last_operators[id(parent)] = span, parent
        elif span.kind == "operator" and "layer" in span.details:
            # A graph runtime has no layers apart from its nodes.
            total = _add(totals["layer"], span.details["layer"], span, own_time[id(span)])
            total["type"] = span.name
    for operator, layer in last_operators.values():
        # PyTorch gives no operator's outputs, but a layer's are those of its last.
        total = totals["operator"][operator.name]
        total["bytes"] = total.get("bytes", 0) + layer.details["bytes"]
    return TraceTotals(
        steps=dict(steps),
        predict_ns=_predict_time(tree),
        layers=_slowest_first(totals["layer"]),
        operators=_slowest_first(totals["operator"]),
        calls=_slowest_first(totals["call"]),
        kernels=_slowest_first(totals["kernel"]),
        counters=_counter_means(counters),
    )


def _predict_time(tree: Tree) -> int:
    """Give the time in the model's `predict`, less what describing its layers took, which is ours."""
    whole = sum(span.end - span.start for span, _ in tree if span.kind == "step" and span.name == "predict")
    ours: int = sum(span.details.get("tracing_ns", 0) for span, _ in tree)
    return whole - ours


def _own_times(tree: Tree) -> dict[int, int]:
    """Give each span, by its id, the time that no inner span of its kind took."""
    times = {id(span): span.end - span.start for span, _ in tree}
    for span, parent in tree:
        if parent and parent.kind == span.kind:
            times[id(parent)] -= span.end - span.start
    return times


def _add(totals: dict[str, Total], name: str, span: Span, nanoseconds: int) -> Total:
    if name not in totals:
        totals[name] = Total(name=name)
        for key in _DESCRIBED:
            if key in span.details:
                totals[name][key] = span.details[key]
    total = totals[name]
    total["calls"] = total.get("calls", 0) + 1
    total["ns"] = total.get("ns", 0) + nanoseconds
    _add_details(total, span)
    return total


def _add_details(total: Total, span: Span) -> None:
    for key in _SUMMED:
        if span.details.get(key):
            total[key] = total.get(key, 0) + span.details[key]


def _slowest_first(totals: dict[str, Total]) -> list[Total]:
    return sorted(totals.values(), key=lambda total: -total["ns"])


def _counter_means(counters: Iterable[Span]) -> list[CounterMean]:
    readings: dict[tuple[str, str], list[float]] = {}
    for span in counters:
        for metric, value in span.details.items():
            readings.setdefault((span.name, metric), []).append(float(value))
    return [
        CounterMean(kernel=kernel, metric=metric, mean=sum(values) / len(values))
        for (kernel, metric), values in readings.items()
    ]
