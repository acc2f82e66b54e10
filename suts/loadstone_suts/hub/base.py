"""Options, and the choice of runtime and device."""

from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar, Literal

from loadstone import Checkpoint, InputError, Model, NameOrFolder, Options, Resources, require
from loadstone_suts.devices import CPU, Device, find_devices

_PRECISIONS = {"onnx": ("fp32", "int8"), "torch": ("fp32", "fp16", "bf16")}
_GPU_BATCH = 64


class HubOptions(Options):
    name: NameOrFolder
    """A checkpoint on the Hugging Face hub, or a folder that holds one."""
    revision: str | None = None
    """The hub branch, tag or commit."""
    runtime: Literal["auto", "torch", "onnx"] = "auto"
    """`torch` or `onnx`. `auto` is ONNX Runtime on a CPU in fp32 or int8, and otherwise PyTorch."""
    device: Device = "auto"
    """`cpu`, `cuda` (every visible GPU) or `cuda:N`. `auto` takes the GPUs if the runtime and precision allow."""
    precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32"
    """`fp32`; `fp16` or `bf16` on PyTorch; `int8` on ONNX Runtime. It is never lowered unasked."""


class HubModel(Model):
    options: HubOptions
    # How the names of suitable architectures end, what the others lack, and a checkpoint that has it.
    architectures: ClassVar[tuple[str, ...]]
    head: ClassVar[str]
    suggestion: ClassVar[str]

    def resources(self) -> Resources:
        options = self.options
        require("models", "torch", "transformers")
        cpu_only = options.runtime == "onnx" or options.precision == "int8"
        if cpu_only and options.device.startswith("cuda"):
            raise InputError(
                f"model.device is {options.device}, but ONNX Runtime and int8 run only on the CPU. "
                "Set model.runtime: torch and model.precision: fp16, or model.device: cpu."
            )
        self._devices = CPU if cpu_only else find_devices(options.device)
        self._runtime = self._choose_runtime()
        return Resources(
            devices=self._devices,
            parallel=True,
            # One item already fills a core's matrix units, so on a CPU a batch only adds waiting and padding.
            best_batch=1 if self._devices == CPU else _GPU_BATCH,
            per_gpu=2,
            resolved={"runtime": self._runtime, "devices": list(self._devices), "precision": options.precision},
        )

    def _choose_runtime(self) -> str:
        runtime, precision = self.options.runtime, self.options.precision
        if runtime == "auto":
            fastest = self._devices == CPU and precision == "fp32" and find_spec("onnxruntime") and find_spec("onnx")
            runtime = "onnx" if fastest or precision == "int8" else "torch"
        if precision not in _PRECISIONS[runtime]:
            raise InputError(
                f"model.precision is {precision}, but the {runtime} runtime has {', '.join(_PRECISIONS[runtime])}. "
                "Set model.runtime: auto."
            )
        if runtime == "onnx":
            require("models", "onnx", "onnxruntime")
        return runtime

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.options.name, self.options.revision)

    @cached_property
    def _config(self) -> dict[str, Any]:
        config = self._checkpoint.json("config.json")
        if not config:
            raise InputError(f"{self.options.name} has no config.json. Name a Hugging Face checkpoint.")
        architectures = config.get("architectures") or []
        if architectures and not any(name.endswith(self.architectures) for name in architectures):
            raise InputError(
                f"{self.options.name} is a {architectures[0]}, with no trained {self.head}. "
                f"Choose a checkpoint that has one, such as {self.suggestion}."
            )
        return config
