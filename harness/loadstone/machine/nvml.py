"""GPU readings through NVML, in SI units. Whatever a GPU does not support is None."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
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
    """For devices such as `cuda:0`. CUDA is asked, since it numbers them otherwise than NVML does."""
    uuids = []
    with suppress(OSError):
        for number in (int(device[5:]) for device in devices if device.startswith("cuda:")):
            cuda, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
            if cuda.cuInit(0) == cuda.cuDeviceGetUuid(uuid, number) == 0:
                text = uuid.raw.hex()
                uuids.append(f"GPU-{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}")
    return tuple(uuids)


class Gpu:
    def __init__(self, uuid: str) -> None:
        import pynvml

        self.uuid, self._nvml, self._handle = uuid, pynvml, None
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self.name: str | None = self._ask("Name")

    def read(self) -> dict[str, float | None]:
        nvml = self._nvml
        return {
            "utilisation_percent": self._ask("UtilizationRates", take=lambda rates: rates.gpu),
            "memory_bytes": self._ask("MemoryInfo", take=lambda memory: memory.used),
            "sm_clock_mhz": self._ask("ClockInfo", nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._ask("ClockInfo", nvml.NVML_CLOCK_MEM),
            "temperature_c": self._ask("Temperature", nvml.NVML_TEMPERATURE_GPU),
            "throttle_mask": self._ask("CurrentClocksThrottleReasons"),
            "power_w": self._ask("PowerUsage", take=lambda milliwatts: milliwatts / 1000),
            "energy_j": self._ask("TotalEnergyConsumption", take=lambda millijoules: millijoules / 1000),
        }

    def _ask(self, what: str, *arguments: int, take: Callable[[Any], Any] = lambda value: value) -> Any:
        with suppress(self._nvml.NVMLError):
            if self._handle is not None:
                return take(getattr(self._nvml, f"nvmlDeviceGet{what}")(self._handle, *arguments))
        return None


def throttle_names(mask: int) -> list[str]:
    return [name for bit, name in _THROTTLES.items() if mask & bit]
