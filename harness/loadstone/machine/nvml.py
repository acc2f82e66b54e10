"""Reads a GPU's telemetry through NVML."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# NVML's reasons for a lowered clock, less idleness and the user's own settings.
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


def gpu_uuids(devices: Sequence[str]) -> tuple[str, ...]:
    """Find the UUIDs of devices such as `cuda:0`. CUDA is asked, since it numbers them otherwise than NVML does."""
    uuids = []
    with suppress(OSError):
        for number in (int(device.removeprefix("cuda:")) for device in devices if device.startswith("cuda:")):
            cuda, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
            if cuda.cuInit(0) == cuda.cuDeviceGetUuid(uuid, number) == 0:
                text = uuid.raw.hex()
                uuids.append(f"GPU-{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}")
    return tuple(uuids)


def gpus_used_by(pids: Collection[int]) -> list[str]:
    """Find the UUIDs of the GPUs on which any of these processes runs."""
    import pynvml

    uuids = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for number in range(pynvml.nvmlDeviceGetCount()):
            # A process that computes through Vulkan is listed under graphics.
            for ask in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses):
                with suppress(pynvml.NVMLError):
                    handle = pynvml.nvmlDeviceGetHandleByIndex(number)
                    if any(process.pid in pids for process in ask(handle)):
                        uuids.append(pynvml.nvmlDeviceGetUUID(handle))
                        break
    return uuids


@dataclass(frozen=True, slots=True)
class GpuReading:
    """Holds one reading of a GPU. Whatever it does not support is None."""

    utilisation_percent: float | None
    memory_bytes: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    temperature_c: float | None
    throttle_mask: int | None
    power_w: float | None
    energy_j: float | None


class Gpu:
    def __init__(self, uuid: str) -> None:
        import pynvml

        self.uuid, self._nvml, self._handle = uuid, pynvml, None
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self.name: str | None = self._ask("Name")

    def read(self) -> GpuReading:
        nvml = self._nvml
        return GpuReading(
            utilisation_percent=self._ask("UtilizationRates", convert=lambda rates: rates.gpu),
            memory_bytes=self._ask("MemoryInfo", convert=lambda memory: memory.used),
            sm_clock_mhz=self._ask("ClockInfo", nvml.NVML_CLOCK_SM),
            memory_clock_mhz=self._ask("ClockInfo", nvml.NVML_CLOCK_MEM),
            temperature_c=self._ask_either("TemperatureV", "Temperature", nvml.NVML_TEMPERATURE_GPU),
            throttle_mask=self._ask_either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons"),
            power_w=self._ask("PowerUsage", convert=lambda milliwatts: milliwatts / 1000),
            energy_j=self._ask("TotalEnergyConsumption", convert=lambda millijoules: millijoules / 1000),
        )

    def _ask_either(self, newer: str, older: str, *arguments: int) -> Any:
        """Old drivers lack the newer call, and CUDA 14 is to drop the older."""
        value = self._ask(newer, *arguments)
        return self._ask(older, *arguments) if value is None else value

    def _ask(self, what: str, *arguments: int, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        with suppress(self._nvml.NVMLError):
            if self._handle is not None and (call := getattr(self._nvml, f"nvmlDeviceGet{what}", None)):
                return convert(call(self._handle, *arguments))
        return None


def throttle_names(mask: int) -> list[str]:
    return [name for bit, name in _THROTTLES.items() if mask & bit]
