"""Defines what the plugins for model files share: their options, the batch axis and ranking."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from loadstone import (
    Arrays,
    Count,
    Description,
    ImageRecipe,
    InputError,
    InputFile,
    Model,
    Options,
    Placement,
    Resources,
    Signature,
    Tensor,
    fingerprint,
)
from loadstone_suts.ranking import rank
from loadstone_suts.runtimes.devices import CPU, Device
from loadstone_suts.runtimes.network import Forward

# Whole shapes, with any batch axis. None where the file does not say.
Tensors: TypeAlias = Mapping[str, Tensor | None]

# A model this small spends its time on overhead, which a batch shares out. A large one fills a core alone.
_SMALL_MODEL_BYTES = 16 << 20
_BATCH = 32


def _word_or_count(value: Any, as_count: ValidatorFunctionWrapHandler) -> Any:
    if value in ("auto", "dynamic", "none"):
        return value
    try:
        return as_count(value)
    except ValueError:
        raise ValueError(f"{value!r} is not allowed. Write auto, dynamic, none or a fixed batch size.") from None


class FileOptions(Options):
    path: InputFile
    """The model file."""
    device: Device = "auto"
    """`cpu`, `cuda` (every visible GPU) or `cuda:N`. `auto` takes the GPUs if the runtime can use them."""
    batch_axis: Annotated[Count, WrapValidator(_word_or_count), PlainSerializer(lambda value: value)] = "auto"  # type: ignore[assignment]
    """The first axis: `dynamic`, a fixed batch size, or `none` if it is no batch axis. `auto` reads the file."""
    preprocess: ImageRecipe | None = None
    """For an image model, the recipe or its name."""
    top_k: Count | None = None
    """For a classifier: rank inside the system under test, and return this many `classes`."""
    ranked_output: str | None = None
    """The output that `top_k` ranks, if the model has several that hold floats."""
    label_offset: int = 0
    """Added to a classifier's class ids: -1 if its class 0 is a background. Setting it makes `top_k` 5."""


@dataclass(frozen=True)
class Interface:
    """Holds what a model file says about itself."""

    inputs: Tensors
    outputs: Tensors
    batch_limit: int | None = None
    # Weights that are kept beside the model's file.
    weight_files: Sequence[Path] = ()


class FileModel(Model, ABC):
    options: FileOptions

    @abstractmethod
    def read_interface(self) -> Interface: ...

    @abstractmethod
    def find_devices(self) -> tuple[str, ...]: ...

    @abstractmethod
    def open(self, placement: Placement) -> Forward: ...

    def describe(self) -> Description:
        batched = self._batch_axis != "none"
        if self._top_k:
            outputs: dict[str, Tensor | None] = {"classes": Tensor(shape=(-1,), dtype="int32")}
        else:
            outputs = _per_item(self._interface.outputs, batched)
        signature = Signature(inputs=_per_item(self._interface.inputs, batched), outputs=outputs, batched=batched)
        return Description(name=self.options.path.name, signature=signature, image=self.options.preprocess)

    def resources(self) -> Resources:
        self._devices = self.find_devices()
        if isinstance(self._batch_axis, int):
            best: int | None = self._batch_axis
            limit = best
        else:
            limit = 1 if self._batch_axis == "none" else self._interface.batch_limit
            best = self._best_batch(limit)
        resolved = {"devices": list(self._devices), "batch_axis": self._batch_axis}
        return Resources(self._devices, parallel=True, best_batch=best, batch_limit=limit, resolved=resolved)

    def fingerprint(self) -> str:
        return fingerprint(self.options.path, self.options.model_dump(mode="json", exclude={"path", "device"}))

    def instance(self, placement: Placement) -> Forward:
        forward = self.open(placement)
        if isinstance(self._batch_axis, int):
            forward = _padded_to(self._batch_axis, forward)
        if not self._top_k:
            return forward
        top_k, batched = self._top_k, self._batch_axis != "none"

        def ranked(batch: Arrays) -> Arrays:
            output = _to_rank(forward(batch), self.options.ranked_output)
            classes = rank(output if batched else output[None], top_k, self.options.label_offset)["classes"]
            return {"classes": classes if batched else classes[0]}

        return ranked

    def not_a_model(self, kind: str, error: BaseException) -> InputError:
        reason = str(error).strip().split("\n")[0][:200]
        return InputError(
            f"{self.options.path} is not a usable {kind} ({reason}). "
            "Check model.kind and model.path, or export it again."
        )

    def _best_batch(self, limit: int | None) -> int | None:
        files = [self.options.path, *self._interface.weight_files]
        small = sum(file.stat().st_size for file in files if file.is_file()) < _SMALL_MODEL_BYTES
        if small or self._devices != CPU:
            return min(_BATCH, limit) if limit else _BATCH
        # None would run each sample whole, which a limit forbids.
        return 1 if limit else None

    @property
    def _top_k(self) -> int | None:
        if self.options.label_offset and not self.options.top_k:
            return 5
        return self.options.top_k

    @cached_property
    def _interface(self) -> Interface:
        return self.read_interface()

    @cached_property
    def _batch_axis(self) -> int | str:
        chosen: int | str = self.options.batch_axis
        return _find_batch_axis(self._interface) if chosen == "auto" else chosen


def _find_batch_axis(interface: Interface) -> int | str:
    """Returns `dynamic`, a fixed batch size, or `none` if the tensors share no first axis."""
    inputs = [tensor.shape for tensor in interface.inputs.values() if tensor]
    outputs = [tensor.shape for tensor in interface.outputs.values() if tensor]
    if () in inputs + outputs:
        return "none"
    sizes = {shape[0] for shape in inputs}
    if len(sizes) > 1:
        return "none"
    size = sizes.pop() if sizes else -1
    if any(shape[0] not in (size, -1) for shape in outputs):
        return "none"
    if size == -1:
        return "dynamic"
    # A lone fixed axis, as in [4], is one item's features.
    return size if any(len(shape) > 1 for shape in inputs) else "none"


def _per_item(tensors: Tensors, batched: bool) -> dict[str, Tensor | None]:
    first_axis = 1 if batched else 0
    return {
        name: Tensor(shape=tensor.shape[first_axis:], dtype=tensor.dtype) if tensor else None
        for name, tensor in tensors.items()
    }


def _to_rank(outputs: Arrays, chosen: str | None) -> NDArray[Any]:
    if not chosen:
        # Scores say more than ids.
        candidates = [name for name, output in outputs.items() if output.dtype.kind == "f"] or list(outputs)
        if len(candidates) == 1:
            return outputs[candidates[0]]
    elif chosen in outputs:
        return outputs[chosen]
    raise InputError(f"the outputs are {list(outputs)}. Say which to rank with model.ranked_output")


def _padded_to(size: int, forward: Forward) -> Forward:
    """Returns a function that fills a short batch with copies of its last item, and drops their outputs."""

    def padded(batch: Arrays) -> Arrays:
        items = len(next(iter(batch.values())))
        if items == size:
            return forward(batch)
        rows = np.arange(size).clip(max=items - 1)
        outputs = forward({name: array[rows] for name, array in batch.items()})
        return {name: array[:items] for name, array in outputs.items()}

    return padded
