"""What one trace adds up to. Times are totals, in nanoseconds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from loadstone.profiling.nesting import Tree
from loadstone.sdk.tracing import Span

_SUMMED = ("flops", "bytes", "gpu_ns")


def analyse(tree: Tree, counters: Sequence[Span]) -> dict[str, Any]:
    # A step or a layer is charged only for the time that no inner one of its kind took.
    own = {id(span): span.end - span.start for span, _ in tree}
    for span, parent in tree:
        if parent and parent.kind == span.kind:
            own[id(parent)] -= span.end - span.start
    last_operators: dict[int, tuple[Span, Span]] = {}
    steps: Counter[str] = Counter()
    groups: dict[str, dict[str, dict[str, Any]]] = {"layers": {}, "operators": {}, "calls": {}, "kernels": {}}
    for span, parent in tree:
        if span.kind == "step":
            steps[span.name] += own[id(span)]
        elif span.kind != "run":
            _add(groups[f"{span.kind}s"], span.name, span, own[id(span)])
        if span.kind == "operator" and parent and parent.kind == "layer":
            _add_details(groups["layers"][parent.name], span)
            last_operators[id(parent)] = span, parent
        elif span.kind == "operator" and "layer" in span.details:
            # A graph runtime has no layers apart from its nodes.
            _add(groups["layers"], span.details["layer"], span, own[id(span)])["type"] = span.name
    for operator, layer in last_operators.values():
        # PyTorch gives no operator's outputs, but a layer's are those of its last.
        row = groups["operators"][operator.name]
        row["bytes"] = row.get("bytes", 0) + layer.details["bytes"]
    predicted = sum(span.end - span.start for span, _ in tree if (span.kind, span.name) == ("step", "predict"))
    ranked = {name: sorted(group.values(), key=lambda row: -row["ns"]) for name, group in groups.items()}
    return {"steps": dict(steps), "predict_ns": predicted, **ranked, "counters": _counter_means(counters)}


def _add(group: dict[str, dict[str, Any]], name: str, span: Span, nanoseconds: int) -> dict[str, Any]:
    first: dict[str, Any] = {key: span.details[key] for key in ("type", "shapes", "operator") if key in span.details}
    row = group.setdefault(name, {"name": name, **first, "calls": 0, "ns": 0})
    row["calls"] += 1
    row["ns"] += nanoseconds
    _add_details(row, span)
    return row


def _add_details(row: dict[str, Any], span: Span) -> None:
    for key in _SUMMED:
        if span.details.get(key):
            row[key] = row.get(key, 0) + span.details[key]


def _counter_means(counters: Iterable[Span]) -> list[dict[str, Any]]:
    seen: dict[tuple[str, str], list[float]] = {}
    for span in counters:
        for metric, value in span.details.items():
            seen.setdefault((span.name, metric), []).append(float(value))
    return [
        {"kernel": kernel, "metric": metric, "mean": sum(values) / len(values)}
        for (kernel, metric), values in seen.items()
    ]
