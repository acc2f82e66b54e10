"""Arranges spans from several clocks into a tree."""

from typing import TypeAlias

from loadstone.sdk.tracing import Span

# Each span with its parent, parents first.
Tree: TypeAlias = list[tuple[Span, Span | None]]
_RANKS = {"run": 0, "step": 1, "layer": 2, "operator": 3, "call": 4, "kernel": 5}


def nest(root: Span, spans: list[Span]) -> Tree:
    """Find each span's parent, and trim any span that reaches outside it because their clocks differ."""
    threads = list(dict.fromkeys(span.track for span in spans if span.kind == "step"))
    # The root shares the first instance's track.
    root.track = threads[0] if threads else 0
    tree: Tree = [(root, None)]
    stacks: dict[int | str, list[Span]] = {}
    for span in sorted(spans, key=lambda span: (span.start, _RANKS[span.kind], -span.end)):
        if isinstance(span.track, int) and span.track not in threads:
            span.track = root.track
        stack = stacks.setdefault(span.track, [root])
        while len(stack) > 1 and not _holds(stack[-1], span):
            closed = stack.pop()
            span.start = max(span.start, closed.end)
        span.end = max(span.start, min(span.end, stack[-1].end))
        tree.append((span, stack[-1]))
        stack.append(span)
    return tree


def _holds(outer: Span, inner: Span) -> bool:
    outranks = _RANKS[outer.kind] < _RANKS[inner.kind]
    nests_in_own_kind = outer.kind == inner.kind and inner.kind in ("step", "layer")
    middle = (inner.start + inner.end) // 2
    return (outranks or nests_in_own_kind) and middle < outer.end
