"""Records the spans of the engine and plugins while a trial is traced. Otherwise a span costs a test of one flag."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from threading import get_native_id
from time import perf_counter_ns
from typing import Any, Literal, TypeAlias, get_args

Level: TypeAlias = Literal["none", "application", "model", "framework", "library", "hardware", "full"]
LEVELS: tuple[Level, ...] = get_args(Level)
MODEL, FRAMEWORK, LIBRARY, HARDWARE = range(2, 6)
MOST_SPANS = 1_000_000


@dataclass(slots=True)
class Span:
    name: str
    # step, layer, operator, call (to CUDA) or kernel.
    kind: str
    # By time.perf_counter_ns.
    start: int
    end: int
    # A native thread id, or the name of a GPU stream.
    track: int | str
    # For an operator: `layer`, `shapes`, `flops` and `bytes`, where they are known.
    details: dict[str, Any] = field(default_factory=dict)


# Entered just before a traced trial and left just after, when it adds its framework's spans to the list.
Tracer: TypeAlias = Callable[[list[Span]], AbstractContextManager[None]]

# The position in LEVELS of the level being traced.
depth = 0
spans: list[Span] = []
tracers: list[Tracer] = []
_UNTRACED = nullcontext()


def span(name: str, after: Callable[[], object] | None = None) -> AbstractContextManager[None]:
    """Marks a step. When tracing, `after` is called first, to wait for a device's earlier work."""
    return _timed(name, after) if depth >= MODEL else _UNTRACED


def add_tracer(tracer: Tracer) -> None:
    """Registers a runtime's tracer. PyTorch needs none, since it is traced unasked."""
    if tracer not in tracers:
        tracers.append(tracer)


def record(name: str, start: int, end: int, kind: str = "step", **details: Any) -> None:
    if len(spans) < MOST_SPANS:
        spans.append(Span(name, kind, start, end, get_native_id(), details))


@contextmanager
def _timed(name: str, after: Callable[[], object] | None) -> Iterator[None]:
    if after:
        after()
    start = perf_counter_ns()
    try:
        yield
    finally:
        record(name, start, perf_counter_ns())
