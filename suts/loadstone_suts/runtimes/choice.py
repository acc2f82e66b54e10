"""Lists the runtimes, and chooses one and its devices from a model's options without importing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from loadstone import InputError, require
from loadstone_suts.runtimes.devices import CPU, find_devices
from loadstone_suts.runtimes.network import Network, StartInstance


@dataclass(frozen=True)
class Runtime:
    """Says what a runtime can do, and where its code is."""

    # The value of `model.runtime`, and what a message calls it.
    name: str
    title: str
    # The module in this package whose `load(network, devices, precision)` returns a StartInstance.
    module: str
    precisions: tuple[str, ...]
    on_gpus: bool
    # What it needs besides PyTorch and transformers, and the extra that installs them.
    libraries: tuple[str, ...] = ()
    extra: str = "models"
    # Whether `auto` may choose it.
    automatic: bool = False

    def load(self, network: Network, devices: Sequence[str], precision: str) -> StartInstance:
        start: StartInstance = import_module(f"{__package__}.{self.module}").load(network, devices, precision)
        return start


# `auto` takes the last automatic one that is installed and suits the devices and the precision.
RUNTIMES = [
    Runtime("torch", "PyTorch", "pytorch", ("fp32", "fp16", "bf16"), on_gpus=True, automatic=True),
    Runtime(
        "onnx",
        "ONNX Runtime",
        "onnx_runtime",
        ("fp32", "int8"),
        on_gpus=False,
        libraries=("onnx", "onnxruntime"),
        automatic=True,
    ),
]


def choose_runtime(name: str, device: str, precision: str) -> tuple[Runtime, tuple[str, ...]]:
    """Returns the runtime and the devices that these options come to, or raises InputError."""
    require("models", "torch", "transformers")
    named = next((runtime for runtime in RUNTIMES if runtime.name == name), None)
    devices = _choose_devices(named, device, precision)
    runtime = named or _preferred(devices, precision)
    if precision not in runtime.precisions:
        raise InputError(
            f"model.precision is {precision}, but the {runtime.name} runtime has {', '.join(runtime.precisions)}. "
            "Set model.runtime: auto."
        )
    require(runtime.extra, *runtime.libraries)
    return runtime, devices


def _choose_devices(named: Runtime | None, device: str, precision: str) -> tuple[str, ...]:
    runtime_allows_gpus = named is None or named.on_gpus
    precision_allows_gpus = any(precision in runtime.precisions for runtime in RUNTIMES if runtime.on_gpus)
    if runtime_allows_gpus and precision_allows_gpus:
        return find_devices(device)
    if device.startswith("cuda"):
        cpu_only = ", ".join(runtime.title for runtime in RUNTIMES if not runtime.on_gpus)
        raise InputError(
            f"model.device is {device}, but {cpu_only} and int8 run only on the CPU. "
            "Set model.runtime: torch and model.precision: fp16, or model.device: cpu."
        )
    return CPU


def _preferred(devices: tuple[str, ...], precision: str) -> Runtime:
    suitable = [
        runtime for runtime in RUNTIMES if precision in runtime.precisions and (runtime.on_gpus or devices == CPU)
    ]
    suitable = [runtime for runtime in suitable if runtime.automatic]
    installed = [runtime for runtime in suitable if all(map(find_spec, runtime.libraries))]
    # If none is installed, the caller says how to install this one.
    return installed[-1] if installed else suitable[-1]
