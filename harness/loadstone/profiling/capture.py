"""Traces one trial in the worker, and leaves its trace.json and profile.json."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter_ns

from loadstone.profiling.nesting import nest
from loadstone.profiling.totals import add_up
from loadstone.sdk import tracing
from loadstone.sdk.tracing import LEVELS, Level, Span
from loadstone.toolkit.files import write_json, write_whole

TRACE, PROFILE = "trace.json", "profile.json"
_log = logging.getLogger("loadstone")


@contextmanager
def capture(level: Level, metrics: Sequence[str], title: str, folder: Path) -> Iterator[None]:
    if level == "none":
        yield
        return
    spans = tracing.spans = []
    tracing.depth = LEVELS.index(level)
    with ExitStack() as stack:
        if tracing.depth >= tracing.FRAMEWORK:
            _start_tracers(stack, spans, metrics)
        began = perf_counter_ns()
        yield
        # The last batch's spans are recorded just after its answers.
        time.sleep(0.01)
        ended = perf_counter_ns()
        tracing.depth = 0
    if len(spans) >= tracing.MOST_SPANS:
        _log.warning("The trace is full, and leaves out the end of the run. Shorten it.")
    counters = [span for span in spans if span.kind == "counter"]
    tree = nest(Span(title, "run", began, ended, 0), [span for span in spans if began <= span.start <= ended])
    write_json(folder / PROFILE, add_up(tree, counters))
    events = list(_trace_events([span for span, _ in tree], began))
    write_whole(folder / TRACE, json.dumps({"traceEvents": events}).encode())


def _start_tracers(stack: ExitStack, spans: list[Span], metrics: Sequence[str]) -> None:
    if tracing.tracers:
        for tracer in tracing.tracers:
            stack.enter_context(tracer(spans))
    elif "torch" in sys.modules:
        from loadstone.profiling.torch_tracer import trace_torch

        stack.enter_context(trace_torch(spans, metrics))
    else:
        _log.warning("The model is on neither PyTorch nor ONNX Runtime, so it shows no layers.")


def _trace_events(spans: list[Span], origin: int) -> Iterator[dict[str, object]]:
    """Put the spans in Chrome's trace format, which Perfetto opens."""
    tracks = {track: number for number, track in enumerate(dict.fromkeys(span.track for span in spans), 1)}
    for track, number in tracks.items():
        name = track if isinstance(track, str) else f"instance {number}"
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": name}}
    for span in spans:
        # In whole eighths of a microsecond, which floats hold exactly, so that no child can end after its parent.
        start, end = ((moment - origin) // 125 / 8 for moment in (span.start, span.end))
        place = {"pid": 1, "tid": tracks[span.track], "ts": start, "dur": end - start}
        yield {"ph": "X", "name": span.name, "cat": span.kind, **place, "args": span.details}
