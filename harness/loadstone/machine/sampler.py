"""Keeps recent readings of one process and its GPUs, and sums up any window of them."""

import platform
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from time import perf_counter_ns

import numpy as np
import psutil

from loadstone.machine.nvml import Gpu, throttle_names
from loadstone.trial.result import GpuTelemetry, Telemetry

INTERVAL = 0.25
# Two hours. A longer window is summed up from its last part, and gives no energy.
_KEPT = 28_800
_Reading = dict[str, float | None]


class Sampler:
    def __init__(self, pid: int, uuids: Sequence[str]) -> None:
        self._process = psutil.Process(pid)
        self._gpus = list(map(Gpu, uuids))
        # The time, then a reading of the process and of each GPU.
        self._history: deque[tuple[int, list[_Reading]]] = deque(maxlen=_KEPT)
        self._reading, self._closed = threading.Lock(), threading.Event()
        self._take()
        threading.Thread(target=self._follow, name="telemetry", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def summary(self, began: int, ended: int) -> Telemetry:
        """Between two times on this machine's clock."""
        self._take()
        with self._reading:
            history = list(self._history)
        host, *gpus = (
            _Series([(time, readings[part]) for time, readings in history], began, ended)
            for part in range(1 + len(self._gpus))
        )
        return Telemetry(
            host=platform.node(),
            seconds=host.seconds,
            cpu_cores=host.rate("cpu_s"),
            machine_cpu_cores=host.rate("machine_cpu_s"),
            machine_cores=psutil.cpu_count(),
            peak_memory_bytes=host.peak("memory_bytes"),
            gpus=[_of_gpu(gpu, series) for gpu, series in zip(self._gpus, gpus, strict=True)],
        )

    def _follow(self) -> None:
        while not self._closed.wait(INTERVAL):
            self._take()

    def _take(self) -> None:
        with self._reading:
            now, machine = perf_counter_ns(), psutil.cpu_times()
            own: _Reading = {"machine_cpu_s": machine.user + machine.nice + machine.system}
            with suppress(psutil.Error):
                own |= {"cpu_s": sum(self._process.cpu_times()[:2]), "memory_bytes": self._process.memory_info().rss}
            self._history.append((now, [own, *(gpu.read() for gpu in self._gpus)]))


class _Series:
    def __init__(self, readings: list[tuple[int, _Reading]], began: int, ended: int) -> None:
        self._readings, self._began, self._ended = readings, max(began, readings[0][0]), ended
        self.seconds, self.whole = (ended - self._began) / 1e9, self._began == began

    def within(self, key: str) -> list[float]:
        return [
            value
            for time, reading in self._readings
            if self._began <= time <= self._ended and (value := reading.get(key)) is not None
        ]

    def mean(self, key: str) -> float | None:
        return float(np.mean(values)) if (values := self.within(key)) else None

    def peak(self, key: str) -> float | None:
        return max(self.within(key), default=None)

    def rate(self, key: str) -> float | None:
        """A counter's growth a second, between its first and last readings in the window."""
        known = [
            (time, value)
            for time, reading in self._readings
            if self._began <= time <= self._ended and (value := reading.get(key)) is not None
        ]
        return (known[-1][1] - known[0][1]) * 1e9 / (known[-1][0] - known[0][0]) if len(known) > 1 else None


def _of_gpu(gpu: Gpu, series: _Series) -> GpuTelemetry:
    counted, sampled, masks = series.rate("energy_j"), series.mean("power_w"), series.within("throttle_mask")
    watts = counted or sampled
    return GpuTelemetry(
        uuid=gpu.uuid,
        name=gpu.name,
        utilisation_percent=series.mean("utilisation_percent"),
        peak_memory_bytes=series.peak("memory_bytes"),
        sm_clock_mhz=series.mean("sm_clock_mhz"),
        memory_clock_mhz=series.mean("memory_clock_mhz"),
        peak_temperature_c=series.peak("temperature_c"),
        throttling=throttle_names(reduce(or_, map(int, masks))) if masks else None,
        power_w=sampled,
        energy_j=watts * series.seconds if watts and series.whole else None,
        energy_source=("counter" if counted else "power") if watts and series.whole else None,
    )
