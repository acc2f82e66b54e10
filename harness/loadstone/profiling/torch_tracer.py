"""Traces PyTorch: layers by module hooks, and operators, CUDA calls, kernels and counters by its profiler."""

import json
import logging
import math
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.profiler import ProfilerActivity, _ExperimentalConfig, profile  # type: ignore[attr-defined]
from torch.utils._pytree import tree_leaves

from loadstone.sdk import tracing
from loadstone.sdk.tracing import Span

_log = logging.getLogger("loadstone")


@contextmanager
def trace_torch(spans: list[Span], metrics: Sequence[str]) -> Iterator[None]:
    on_gpu = torch.cuda.is_initialized()
    with_kernels = on_gpu and tracing.depth >= tracing.LIBRARY
    with_counters = on_gpu and tracing.depth >= tracing.HARDWARE and bool(metrics)
    activities = [ProfilerActivity.CPU]
    if with_kernels:
        activities.append(ProfilerActivity.CUDA)
    if with_counters:
        settings = _ExperimentalConfig(
            profile_all_threads=True, profiler_metrics=list(metrics), profiler_measure_per_kernel=True
        )
    else:
        settings = _ExperimentalConfig(profile_all_threads=True)
    profiler = profile(activities=activities, record_shapes=True, with_flops=True, experimental_config=settings)
    # With kernels traced, waiting at each layer would only hide how they overlap.
    with warnings.catch_warnings(action="ignore"), profiler, _layers(synchronise=on_gpu and not with_kernels):
        yield
    assert profiler.profiler is not None and profiler.profiler.kineto_results is not None
    spans += _spans_of(profiler.profiler.kineto_results.events())
    if with_counters:
        spans += _counters(profiler, metrics)


class _HookState(threading.local):
    def __init__(self) -> None:
        self.starts: list[int] = []
        # Time in our hooks that no span reports yet. A span cannot hold the time that recording it takes.
        self.tracing_ns = 0


@contextmanager
def _layers(*, synchronise: bool) -> Iterator[None]:
    names: dict[int, str] = {}
    state = _HookState()

    def enter(layer: torch.nn.Module, inputs: Any) -> None:
        called = time.perf_counter_ns()
        if id(layer) not in names:
            names.update({id(inner): name or type(inner).__name__ for name, inner in layer.named_modules()})
        started = time.perf_counter_ns()
        state.starts.append(started)
        state.tracing_ns += started - called

    def leave(layer: torch.nn.Module, inputs: Any, output: Any) -> None:
        if synchronise:
            torch.cuda.current_stream().synchronize()
        ended = time.perf_counter_ns()
        outputs = [output] if isinstance(output, torch.Tensor) else tree_leaves(output)
        tracing.record(
            names[id(layer)],
            state.starts.pop(),
            ended,
            "layer",
            type=type(layer).__name__,
            shapes=[list(tensor.shape) for tensor in inputs if isinstance(tensor, torch.Tensor)],
            bytes=sum(tensor.nbytes for tensor in outputs if isinstance(tensor, torch.Tensor)),
            tracing_ns=state.tracing_ns,
        )
        state.tracing_ns = time.perf_counter_ns() - ended

    with modules.register_module_forward_pre_hook(enter), modules.register_module_forward_hook(leave, always_call=True):
        yield


def _spans_of(events: Sequence[Any]) -> list[Span]:
    """Turn the profiler's events into spans. An inner operator's work is counted in its outermost one."""
    # The profiler's times are by the wall clock.
    clock_offset = time.time_ns() - time.perf_counter_ns()

    def span(event: Any, kind: str, track: int | str, **details: Any) -> Span:
        start = event.start_ns() - clock_offset
        return Span(event.name(), kind, start, start + event.duration_ns(), track, details)

    spans: list[Span] = []
    # Each thread's latest outermost operator, and the one that each correlation id belongs to.
    latest: dict[int, Span] = {}
    owners: dict[int, Span] = {}
    on_host = [event for event in events if event.device_type().name == "CPU" and not event.linked_correlation_id()]
    for event in sorted(on_host, key=lambda event: (event.start_ns(), -event.duration_ns())):
        outer = latest.get(event.start_thread_id())
        if outer is None or event.start_ns() - clock_offset >= outer.end:
            if "::" not in event.name():
                continue
            shapes = [shape for shape in event.shapes() if shape]
            outer = span(event, "operator", event.device_resource_id(), shapes=shapes, flops=0)
            latest[event.start_thread_id()] = outer
            spans.append(outer)
        outer.details["flops"] += _flops(event)
        if "::" in event.name():
            owners[event.correlation_id()] = outer
    for event in events:
        if owner := owners.get(event.linked_correlation_id()):
            if event.device_type().name == "CPU":
                spans.append(span(event, "call", owner.track))
            else:
                stream = f"GPU {event.device_index()} stream {event.device_resource_id()}"
                spans.append(span(event, "kernel", stream, operator=owner.name))
                owner.details["gpu_ns"] = owner.details.get("gpu_ns", 0) + event.duration_ns()
    return spans


def _flops(event: Any) -> int:
    if event.name() == "aten::scaled_dot_product_attention":
        query, key = event.shapes()[:2]
        return int(4 * math.prod(query) * key[-2])
    return int(event.flops())


def _counters(profiler: Any, metrics: Sequence[str]) -> list[Span]:
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    found = [
        (event["name"], {name: event["args"][name] for name in metrics if name in event.get("args", ())})
        for event in events
    ]
    if not any(values for _, values in found):
        _log.warning(
            "CUPTI gave none of the counters %s. Drivers refuse them without CAP_SYS_ADMIN or "
            "NVreg_RestrictProfilingToAdminUsers=0, and some builds of PyTorch lack its range profiler. "
            "`ncu --query-metrics` lists their names.",
            ", ".join(metrics),
        )
    return [Span(name, "counter", 0, 0, "", values) for name, values in found if values]
