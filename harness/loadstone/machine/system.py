"""Describes this machine, for `system.json`."""

import platform
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, cast

import psutil

from loadstone.machine.resources import core_count
from loadstone.toolkit.extras import installed_version

_PACKAGES = (
    "loadstone",
    "mlcommons-loadgen",
    "numpy",
    "torch",
    "transformers",
    "tokenizers",
    "onnxruntime",
    "openvino",
)


class CpuDescription(TypedDict):
    model: str | None
    architecture: str
    sockets: int | None
    logical: int | None
    physical: int | None
    # The physical cores that this process may use.
    usable: int


class GpuDescription(TypedDict):
    uuid: str
    name: str
    # As nvidia-smi writes it, such as `81559 MiB`.
    memory: str
    driver: str


class SystemDescription(TypedDict):
    hostname: str
    os: str
    python: str
    cpu: CpuDescription
    memory_bytes: int
    gpus: list[GpuDescription]
    # The version of each package, or None if it is not installed.
    packages: dict[str, str | None]


def describe_system() -> SystemDescription:
    return {
        "hostname": platform.node(),
        "os": platform.platform(),
        "python": platform.python_version(),
        "cpu": {
            "model": _cpu_model(),
            "architecture": platform.machine(),
            "sockets": _sockets(),
            "logical": psutil.cpu_count(),
            "physical": psutil.cpu_count(logical=False),
            "usable": core_count(),
        },
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": describe_gpus(),
        "packages": {name: installed_version(name) for name in _PACKAGES},
    }


def _cpu_model() -> str | None:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return output_of("sysctl", "-n", "machdep.cpu.brand_string") or None


def _sockets() -> int | None:
    packages = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/physical_package_id")
    return len({file.read_text() for file in packages}) or None


def describe_gpus() -> list[GpuDescription]:
    keys = "uuid", "name", "memory", "driver"
    table = output_of("nvidia-smi", "--query-gpu=uuid,name,memory.total,driver_version", "--format=csv,noheader")
    return [cast(GpuDescription, dict(zip(keys, row.split(", "), strict=False))) for row in table.splitlines()]


def output_of(program: str, *arguments: str) -> str:
    """Give what a program prints, or nothing if it is missing or fails."""
    if shutil.which(program):
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(
                [program, *arguments], capture_output=True, errors="replace", timeout=10, check=True
            ).stdout.strip()
    return ""
