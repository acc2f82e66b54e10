"""What model files share: options, the batch axis, and ranking."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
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
from loadstone_suts.devices import CPU, Device
from loadstone_suts.ranking import rank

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
    def open(self, placement: Placement) -> Callable[[Arrays], Arrays]: ...

    def describe(self) -> Description:
        batched = self._batch_axis != "none"

        def per_item(tensors: Tensors) -> dict[str, Tensor | None]:
            return {
                name: tensor and Tensor(shape=tensor.shape[batched:], dtype=tensor.dtype)
                for name, tensor in tensors.items()
            }

        outputs = {"classes": Tensor(shape=(-1,), dtype="int32")} if self._top_k else per_item(self._interface.outputs)
        signature = Signature(inputs=per_item(self._interface.inputs), outputs=outputs, batched=batched)
        return Description(name=self.options.path.name, signature=signature, image=self.options.preprocess)

    def resources(self) -> Resources:
        self._devices = self.find_devices()
        fixed = self._batch_axis if isinstance(self._batch_axis, int) else None
        limit = 1 if self._batch_axis == "none" else fixed or self._interface.batch_limit
        files = [self.options.path, *self._interface.weight_files]
        small = sum(file.stat().st_size for file in files if file.is_file()) < _SMALL_MODEL_BYTES
        best = fixed or (min(_BATCH, limit or _BATCH) if small or self._devices != CPU else 1 if limit else None)
        resolved = {"devices": list(self._devices), "batch_axis": self._batch_axis}
        return Resources(self._devices, parallel=True, best_batch=best, batch_limit=limit, resolved=resolved)

    def fingerprint(self) -> str:
        return fingerprint(self.options.path, self.options.model_dump(mode="json", exclude={"path", "device"}))

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays]:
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

    @property
    def _top_k(self) -> int | None:
        return self.options.top_k or (5 if self.options.label_offset else None)

    @cached_property
    def _interface(self) -> Interface:
        return self.read_interface()

    @cached_property
    def _batch_axis(self) -> int | str:
        chosen: int | str = self.options.batch_axis
        if chosen != "auto":
            return chosen
        inputs, outputs = (
            [tensor.shape for tensor in tensors.values() if tensor]
            for tensors in (self._interface.inputs, self._interface.outputs)
        )
        if not all(inputs + outputs) or len(leading := {shape[0] for shape in inputs}) > 1:
            return "none"
        size = leading.pop() if leading else -1
        if any(shape[0] not in (size, -1) for shape in outputs):
            return "none"
        # A lone fixed axis, as in [4], is one item's features.
        return "dynamic" if size == -1 else size if any(len(shape) > 1 for shape in inputs) else "none"


def _to_rank(outputs: Arrays, chosen: str | None) -> NDArray[Any]:
    # Scores say more than ids.
    scores = [name for name, output in outputs.items() if output.dtype.kind == "f"] or list(outputs)
    if (name := chosen or (scores[0] if len(scores) == 1 else None)) not in outputs:
        raise InputError(f"the outputs are {list(outputs)}. Say which to rank with model.ranked_output")
    return outputs[str(name)]


def _padded_to(size: int, forward: Callable[[Arrays], Arrays]) -> Callable[[Arrays], Arrays]:
    def padded(batch: Arrays) -> Arrays:
        items = len(next(iter(batch.values())))
        if items == size:
            return forward(batch)
        rows = np.arange(size).clip(max=items - 1)
        return {name: array[:items] for name, array in forward({name: batch[name][rows] for name in batch}).items()}

    return padded
