"""Takes the measurements of a profile that need no driver."""

import math
import sys
from collections.abc import Callable
from time import perf_counter, perf_counter_ns

import numpy as np

from loadstone.engine.host import Host
from loadstone.engine.instance import checked_outputs, open_instance
from loadstone.machine.resources import core_count
from loadstone.sdk import tracing
from loadstone.sdk.errors import InputError
from loadstone.sdk.model import Placement
from loadstone.sdk.signature import Arrays
from loadstone.trial.timings import PeakFlops, ReadingTimes, StandaloneTimes
from loadstone.worker.library import Library

_PEAK_SECONDS = 1.0
_WARM_UP_BATCHES = 2


def time_reading(library: Library, samples: int) -> ReadingTimes:
    """Time the reading and preprocessing of samples, which a trial does before it starts the clock."""
    indices = [number * len(library.dataset) // samples for number in range(samples)]
    tracing.spans, tracing.depth = [], tracing.MODEL
    began = perf_counter_ns()
    read = [library.dataset.sample(index) for index in indices]
    between = perf_counter_ns()
    for index, sample in zip(indices, read, strict=True):
        library.bind(index, sample)
    binding = perf_counter_ns() - between
    tracing.depth = 0
    marked = sum(span.end - span.start for span in tracing.spans if span.name == "preprocess")
    return ReadingTimes(read=(between - began - marked) / samples, preprocess=(marked + binding) / samples)


def peak_flops(host: Host) -> PeakFlops:
    """Time a large matrix product, on the model's GPU in its precision, or else on the CPU in fp32."""
    device, precision = host.resources.devices[0], host.resources.resolved.get("precision", "fp32")
    if device != "cpu" and (torch := sys.modules.get("torch")):
        side = 8192
        dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision, torch.float32)
        matrix = torch.randn(side, side, device=device, dtype=dtype)
        seconds = _fastest(lambda: ((matrix @ matrix), torch.cuda.synchronize(device)))
    else:
        device, precision = "cpu", "fp32"
        side = 512 * math.ceil(2 * core_count() ** (1 / 3))
        array = np.random.default_rng(0).random((side, side), np.float32)
        seconds = _fastest(lambda: array @ array)
    return PeakFlops(flops_per_s=2 * side**3 / seconds, device=device, precision=precision)


def _fastest(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < _PEAK_SECONDS:
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
    return min(times)


def standalone(host: Host, library: Library, size: int, batches: int, epochs: int) -> StandaloneTimes:
    """Time batches of `size` items, each read afresh and run on one instance with all cores."""
    signature, model = host.description.signature, host.model
    predict = open_instance(model, signature, Placement(host.resources.devices[0], core_count(), 1))

    def run_epoch(count: int) -> tuple[int, int]:
        """Return the nanoseconds spent loading and computing."""
        loading = computing = index = 0
        for _ in range(count):
            began = perf_counter_ns()
            parts, items = [], 0
            while items < size:
                index %= len(library.dataset)
                parts.append(signature.per_item(library.bind(index, library.dataset.sample(index))))
                items += len(next(iter(parts[-1].values())))
                index += 1
            batch = model.feed(_joined(parts, size))
            fed = perf_counter_ns()
            checked_outputs(predict(batch), size, signature.outputs)
            computing += perf_counter_ns() - fed
            loading += fed - began
        return loading, computing

    run_epoch(_WARM_UP_BATCHES)
    timed = [run_epoch(batches) for _ in range(epochs)]
    loading_ms = sum(loading for loading, _ in timed) / 1e6
    compute_ms = sum(computing for _, computing in timed) / 1e6
    iterations = batches * epochs
    return StandaloneTimes(
        batch_size=size,
        iterations=iterations,
        loading_ms=loading_ms,
        compute_ms=compute_ms,
        total_ms=loading_ms + compute_ms,
        loading_ms_per_iteration=loading_ms / iterations,
        compute_ms_per_iteration=compute_ms / iterations,
        total_ms_per_iteration=(loading_ms + compute_ms) / iterations,
        items_per_s=size * iterations * 1000 / compute_ms,
    )


def _joined(parts: list[Arrays], size: int) -> Arrays:
    try:
        return {name: np.ascontiguousarray(np.concatenate([part[name] for part in parts])[:size]) for name in parts[0]}
    except ValueError as error:
        raise InputError(
            f"these samples differ in shape, and cannot share a batch ({error}). Use --batch-sizes 1."
        ) from error
