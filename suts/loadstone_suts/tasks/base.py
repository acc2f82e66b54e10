"""Defines a task: a model plugin that knows one kind of checkpoint, and leaves running it to a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field, JsonValue

from loadstone import Checkpoint, InputError, Model, NameOrFolder, Options, Placement, Resources, fingerprint
from loadstone_suts.runtimes.choice import RUNTIMES, choose_runtime
from loadstone_suts.runtimes.devices import CPU, Device
from loadstone_suts.runtimes.network import Forward, Head, Network

_GPU_BATCH = 64

if TYPE_CHECKING:
    # A type checker cannot read a Literal that is made from a table.
    RuntimeName = str
else:
    RuntimeName = Literal["auto", *(runtime.name for runtime in RUNTIMES)]
_RUNTIME_HELP = (
    " or ".join(f"`{runtime.name}`" for runtime in RUNTIMES)
    + ". `auto` is ONNX Runtime on a CPU in fp32 or int8, and otherwise PyTorch."
)


class TaskOptions(Options):
    name: NameOrFolder
    """A checkpoint on the Hugging Face hub, or a folder that holds one."""
    revision: str | None = None
    """The hub branch, tag or commit."""
    runtime: RuntimeName = Field("auto", description=_RUNTIME_HELP)
    device: Device = "auto"
    """`cpu`, `cuda` (every visible GPU) or `cuda:N`. `auto` takes the GPUs if the runtime and precision allow."""
    precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32"
    """`fp32`; `fp16` or `bf16` on PyTorch; `int8` on ONNX Runtime. It is never lowered unasked."""


class Task(Model, ABC):
    """Runs a checkpoint on the chosen runtime. A subclass gives `head`, `describe`, `network` and `predictor`."""

    Options = TaskOptions
    options: TaskOptions
    head: ClassVar[Head]

    @abstractmethod
    def network(self) -> Network:
        """Describes the network to a runtime, without reading its weights."""

    @abstractmethod
    def predictor(self, forward: Forward) -> Forward:
        """Returns a function that prepares a batch, runs it with `forward` and post-processes the outputs."""

    def resources(self) -> Resources:
        precision = self.options.precision
        self._runtime, self._devices = choose_runtime(self.options.runtime, self.options.device, precision)
        # Dynamic int8 scales by the whole batch, which would let batch mates change an output.
        dynamic_int8 = precision == "int8" and self.network().calibration is None
        return Resources(
            devices=self._devices,
            parallel=True,
            # One item already fills a core's matrix units, so on a CPU a batch only adds waiting and padding.
            best_batch=1 if self._devices == CPU else _GPU_BATCH,
            batch_limit=1 if dynamic_int8 else None,
            per_gpu=2,
            resolved={"runtime": self._runtime.name, "devices": list(self._devices), "precision": precision},
        )

    def load(self) -> None:
        network = self.network()
        self._weights_digest = network.digest
        self._start_instance = self._runtime.load(network, self._devices, self.options.precision)

    def fingerprint(self) -> str:
        return fingerprint(self._weights_digest, self._runtime.name, *self.output_settings())

    def output_settings(self) -> list[object]:
        """Returns all that the outputs depend on besides the weights and the runtime, for the fingerprint."""
        return [self.options.precision]

    def instance(self, placement: Placement) -> Forward:
        return self.predictor(self._start_instance(placement))

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.options.name, self.options.revision)

    def read_config(self) -> Mapping[str, JsonValue]:
        """Returns config.json, or raises InputError if it is of a checkpoint without this task's head."""
        config = self.checkpoint.json("config.json")
        if not config:
            raise InputError(f"{self.options.name} has no config.json. Name a Hugging Face checkpoint.")
        architectures = config.get("architectures") or []
        if architectures and not any(name.endswith(self.head.architectures) for name in architectures):
            raise InputError(
                f"{self.options.name} is a {architectures[0]}, with no trained {self.head.name}. "
                f"Choose a checkpoint that has one, such as {self.head.suggestion}."
            )
        return config
