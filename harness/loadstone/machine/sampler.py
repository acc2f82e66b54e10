"""Keeps recent readings of one process and its GPUs, and sums up any window of them."""

import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from time import perf_counter_ns
from typing import Literal, NamedTuple

import numpy as np
import psutil

from loadstone.machine.nvml import Gpu, GpuReading, throttle_names
from loadstone.trial.result import GpuTelemetry, Telemetry

INTERVAL = 0.25
# Two hours. A longer window is summed up from its last part, and gives no energy.
_KEPT = 28_800
_MOST_SLICES, _READINGS_A_SLICE = 60, 4


class Usage(NamedTuple):
    """Both are None once the process has gone."""

    cpu_s: float | None
    memory_bytes: float | None


@dataclass(frozen=True, slots=True)
class _Reading:
    time: int
    machine_cpu_s: float
    cpu_s: float | None
    memory_bytes: float | None
    gpus: list[GpuReading]


class Sampler:
    """Takes a reading at each INTERVAL, on a thread of its own, until it is closed."""

    def __init__(self, process: int | Callable[[], Usage], uuids: Sequence[str]) -> None:
        """`process` is one's id, or a function that reads several together."""
        self._usage = process if callable(process) else partial(_usage_of, psutil.Process(process))
        self._gpus = list(map(Gpu, uuids))
        self._history: deque[_Reading] = deque(maxlen=_KEPT)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._take_reading()
        threading.Thread(target=self._read_until_closed, name="telemetry", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def summary(self, began: int, ended: int) -> Telemetry:
        """Sum up the readings between two times on this machine's clock."""
        self._take_reading()
        with self._lock:
            history = list(self._history)
        start = max(began, history[0].time)
        readings = [reading for reading in history if start <= reading.time <= ended]
        times, seconds = [reading.time for reading in readings], (ended - start) / 1e9
        return Telemetry(
            host=platform.node(),
            seconds=seconds,
            cpu_cores=_rate(times, [reading.cpu_s for reading in readings]),
            machine_cpu_cores=_rate(times, [reading.machine_cpu_s for reading in readings]),
            machine_cores=psutil.cpu_count(),
            peak_memory_bytes=_peak(reading.memory_bytes for reading in readings),
            memory_bytes=_slices([reading.memory_bytes for reading in readings if reading.memory_bytes]),
            gpus=[
                _summary_of_gpu(gpu, times, [each.gpus[number] for each in readings], seconds, whole=start == began)
                for number, gpu in enumerate(self._gpus)
            ],
        )

    def _read_until_closed(self) -> None:
        while not self._closed.wait(INTERVAL):
            self._take_reading()

    def _take_reading(self) -> None:
        with self._lock:
            now, machine = perf_counter_ns(), psutil.cpu_times()
            cpu_s, memory_bytes = self._usage()
            machine_cpu_s = machine.user + machine.nice + machine.system
            self._history.append(_Reading(now, machine_cpu_s, cpu_s, memory_bytes, [gpu.read() for gpu in self._gpus]))


def _usage_of(process: psutil.Process) -> Usage:
    with suppress(psutil.Error):
        used = process.cpu_times()
        return Usage(used.user + used.system, process.memory_info().rss)
    return Usage(None, None)


def _summary_of_gpu(
    gpu: Gpu, times: list[int], readings: list[GpuReading], seconds: float, *, whole: bool
) -> GpuTelemetry:
    """Sum up one GPU's readings. They give an energy only if they cover the `whole` window."""
    counted_watts = _rate(times, [reading.energy_j for reading in readings])
    sampled_watts = _mean(reading.power_w for reading in readings)
    energy_j: float | None = None
    energy_source: Literal["counter", "power"] | None = None
    if whole and counted_watts:
        energy_j, energy_source = counted_watts * seconds, "counter"
    elif whole and sampled_watts:
        energy_j, energy_source = sampled_watts * seconds, "power"
    masks = [reading.throttle_mask for reading in readings if reading.throttle_mask is not None]
    return GpuTelemetry(
        uuid=gpu.uuid,
        name=gpu.name,
        utilisation_percent=_mean(reading.utilisation_percent for reading in readings),
        peak_memory_bytes=_peak(reading.memory_bytes for reading in readings),
        sm_clock_mhz=_mean(reading.sm_clock_mhz for reading in readings),
        memory_clock_mhz=_mean(reading.memory_clock_mhz for reading in readings),
        peak_temperature_c=_peak(reading.temperature_c for reading in readings),
        throttling=throttle_names(reduce(or_, masks)) if masks else None,
        power_w=sampled_watts,
        energy_j=energy_j,
        energy_source=energy_source,
    )


def _slices(values: Sequence[float]) -> list[float]:
    count = min(_MOST_SLICES, len(values) // _READINGS_A_SLICE)
    return [float(np.median(part)) for part in np.array_split(values, count)] if count > 1 else []


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _rate(times: Sequence[int], counts: Sequence[float | None]) -> float | None:
    """Return a counter's growth a second, between its first and last known values."""
    known = [(time, count) for time, count in zip(times, counts, strict=True) if count is not None]
    if len(known) < 2:
        return None
    (first_time, first), (last_time, last) = known[0], known[-1]
    return (last - first) * 1e9 / (last_time - first_time)
