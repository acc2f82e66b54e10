"""Defines a task: a model plugin that knows one kind of checkpoint, and leaves running it to a runtime."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from loadstone import Checkpoint, InputError, Model, NameOrFolder, Options, Placement, Resources, fingerprint
from loadstone_suts.runtimes.choice import RUNTIMES, choose_runtime, plain_pass, suitable_runtimes
from loadstone_suts.runtimes.devices import CPU, Device
from loadstone_suts.runtimes.network import Forward, Head, Network, Settings

_GPU_BATCH = 64
# CUDA graphs cut this into passes of their own sizes.
GRAPHED_BATCH = 512

if TYPE_CHECKING:
    # A type checker cannot read a Literal that is made from a table.
    RuntimeName = str
else:
    RuntimeName = Literal["auto", *(runtime.name for runtime in RUNTIMES)]
_RUNTIME_HELP = (
    ", ".join(f"`{runtime.name}`" for runtime in RUNTIMES)
    + ", or `auto`: PyTorch on a GPU, and on a CPU the fastest in a short measurement, which is cached."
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
    """`fp32`, `fp16`, `bf16` or `int8`, if a runtime has it. It is never lowered unasked."""
    compile: bool = False
    """Run on PyTorch, through `torch.compile`."""
    provider: str | None = None
    """Run on this execution provider of ONNX Runtime, such as `CoreML`. It is refused unless it really runs."""


class GraphOptions(TaskOptions):
    cuda_graphs: bool = False
    """Replay recorded passes of a few shapes on a GPU, with sequences batched by their tokens."""


class Task(Model, ABC):
    """Runs a checkpoint on the chosen runtime. A subclass gives `head`, `describe`, `network` and `predictor`."""

    Options = TaskOptions
    options: TaskOptions
    head: ClassVar[Head]
    # Most items fill a core's matrix units alone, so that a batch only adds waiting and padding.
    cpu_batch: ClassVar[int] = 1
    # False where int8 has been seen to ruin the score, though the outputs still correlate with fp32's.
    has_int8: ClassVar[bool] = True

    @abstractmethod
    def network(self) -> Network:
        """Describes the network to a runtime, without reading its weights."""

    @abstractmethod
    def predictor(self, forward: Forward) -> Forward:
        """Returns a function that prepares a batch, runs it with `forward` and post-processes the outputs."""

    def resources(self) -> Resources:
        options, precision = self.options, self.options.precision
        if precision == "int8" and not self.has_int8:
            raise InputError("model.precision is int8, which ruins this kind of model's answers. Use bf16 or fp32.")
        asked = Settings(precision, **self._runtime_options)
        self._suitable, self._run_with = suitable_runtimes(options.runtime, options.device, asked)
        self.devices = self._run_with.devices
        if asked.cuda_graphs and (self.devices == CPU or asked.compile):
            raise InputError("model.cuda_graphs needs PyTorch on a GPU, without model.compile. Remove it.")
        self._runtime = choose_runtime(self._suitable, self._network, self._run_with)
        # Dynamic int8 scales by the whole batch, which would let batch mates change an output.
        dynamic_int8 = precision == "int8" and self._network.calibration is None
        gpu_batch = GRAPHED_BATCH if asked.cuda_graphs else _GPU_BATCH
        best_batch = self.cpu_batch if self.devices == CPU else gpu_batch
        return Resources(
            devices=self.devices,
            parallel=True,
            best_batch=1 if dynamic_int8 else best_batch,
            batch_limit=1 if dynamic_int8 else None,
            per_gpu=2,
            resolved={"runtime": self._runtime.name, "devices": list(self.devices), "precision": precision}
            | self._runtime_options,
        )

    def load(self) -> None:
        self._start_instance = self._runtime.load(self._network, self._run_with)

    def fingerprint(self) -> str:
        # What `auto` measured is left out, so that nodes with one model section count as one model.
        runtime = [self._suitable[0].name, *self._runtime_options.items()]
        return fingerprint(self._network.digest, *runtime, *self.output_settings())

    def output_settings(self) -> list[object]:
        """Returns all that the outputs depend on besides the weights and the runtime, for the fingerprint."""
        return [self.options.precision]

    def instance(self, placement: Placement) -> Forward:
        return self.predictor(self._start_instance(placement))

    def plain_predictor(self) -> Forward:
        """Returns the task on the original checkpoint in fp32, for `reference`."""
        return self.predictor(plain_pass(self._network))

    @property
    def positions(self) -> int | None:
        """Gives the most tokens that the network takes, if its config says."""
        stated: int | None = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        # RoBERTa's family has two positions more than it can use: 514 for 512.
        return stated - 2 if stated and stated % 8 == 2 else stated

    def labels(self) -> dict[int, str]:
        return {int(number): str(name) for number, name in (self.config.get("id2label") or {}).items()}

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.options.name, self.options.revision)

    @cached_property
    def config(self) -> dict[str, Any]:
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

    @cached_property
    def _network(self) -> Network:
        return self.network()

    @property
    def _runtime_options(self) -> dict[str, Any]:
        own_options = {name for runtime in RUNTIMES for name in runtime.own_options}
        return self.options.model_dump(include=own_options, exclude_defaults=True)
