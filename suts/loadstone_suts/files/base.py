"""Defines what the plugins for model files share: their options, the batch axis and ranking."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Annotated, Any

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
    InputMaker,
    Model,
    Options,
    Placement,
    Resources,
    Signature,
    Tensor,
    fingerprint,
)
from loadstone_suts.errors import first_line
from loadstone_suts.files.batch_check import BatchCheck, NoBatch, Unchecked, runs, with_rows_checked
from loadstone_suts.files.interface import Interface, Tensors
from loadstone_suts.ranking import rank
from loadstone_suts.runtimes.devices import CPU, Device
from loadstone_suts.runtimes.network import Forward

# A model this small spends its time on overhead, which a batch shares out. A large one fills a core alone.
_SMALL_MODEL_BYTES = 16 << 20
_BATCH = 32
_CLASSES = Tensor(shape=(-1,), dtype="int32")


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
    """The first axis: `dynamic`, a fixed batch size, or `none` if it is no batch axis. `auto` tries it out."""
    preprocess: ImageRecipe | None = None
    """For an image model, the recipe or its name."""
    top_k: Count | None = None
    """For a classifier: rank inside the system under test, and return this many `classes`."""
    ranked_output: str | None = None
    """The output that `top_k` ranks, if the model has several that hold floats."""
    label_offset: int = 0
    """Added to a classifier's class ids: -1 if its class 0 is a background. Setting it makes `top_k` 5."""


class FileModel(Model, ABC):
    options: FileOptions
    _finding: NoBatch | Unchecked | None = None
    _needs_item_axis = False

    @abstractmethod
    def read_interface(self) -> Interface: ...

    @abstractmethod
    def find_devices(self) -> tuple[str, ...]: ...

    @abstractmethod
    def open(self, placement: Placement) -> Forward: ...

    def describe(self) -> Description:
        interface, batched = self._interface, self._batch_axis != "none"
        signature = Signature(
            inputs=_per_item(interface.inputs, batched),
            optional=_per_item(interface.optional, batched),
            outputs={"classes": _CLASSES} if self._top_k else _per_item(interface.outputs, batched),
            spare_outputs=() if self._top_k else interface.spare_outputs,
            batched=batched,
        )
        axis_names, axis_ranges = self._describe_axes()
        return Description(
            name=self.options.path.name,
            signature=signature,
            image=self.options.preprocess,
            caveats=self._caveats(),
            axis_names=axis_names,
            axis_ranges=axis_ranges,
            vocabularies=dict(interface.vocabularies),
        )

    def resources(self) -> Resources:
        self._devices = self.find_devices()
        limit = self._batch_limit()
        best = limit if isinstance(self._batch_axis, int) else self._best_batch(limit)
        resolved = {"devices": list(self._devices), "batch_axis": self._batch_axis}
        return Resources(self._devices, parallel=True, best_batch=best, batch_limit=limit, resolved=resolved)

    def fingerprint(self) -> str:
        shared = FileOptions.model_fields.keys() - {"path", "device"}
        return fingerprint(self.options.path, self.options.model_dump(mode="json", include=shared))

    def try_out(self, samples: Sequence[Arrays]) -> None:
        chosen: int | str = self.options.batch_axis
        if chosen != "auto":
            return
        if evidence := self._interface.why_no_batch():
            self._finding = NoBatch(evidence)
            return
        forward = self.open(Placement(self._devices[0], threads=1, instances=1))
        finding = BatchCheck(forward, least=self._least_batch(), merges=self._batch_limit() != 1).find(samples)
        if finding and samples and not any(self._interface.inputs.values()):
            # The file gives no shapes, so the first axis was ours to add. Once it is in doubt, the data's own win.
            as_written = runs(forward, {name: array[0, ...] for name, array in samples[0].items()})
            if as_written and not runs(forward, samples[0]):
                finding = NoBatch("the model runs only without the one that was added to the data")
            self._needs_item_axis = isinstance(finding, NoBatch) and not as_written
        self._finding = finding

    def example(self) -> Arrays:
        try:
            return InputMaker(self.describe()).sample(seed=0, index=0)
        except InputError:
            return {}

    def unranked(self, placement: Placement) -> Forward:
        return self._open_for_one(placement) if self._batch_axis == "none" else self._open_for_batches(placement)

    def instance(self, placement: Placement) -> Forward:
        batched, forward = self._batch_axis != "none", self.unranked(placement)
        if not self._top_k:
            return forward
        top_k, spare = self._top_k, self._interface.spare_outputs

        def ranked(batch: Arrays) -> Arrays:
            output = _to_rank(forward(batch), self.options.ranked_output, spare)
            classes = rank(output if batched else output[None], top_k, self.options.label_offset)["classes"]
            return {"classes": classes if batched else classes[0]}

        return ranked

    def not_a_model(self, kind: str, error: BaseException) -> InputError:
        reason = first_line(error)[:200]
        return InputError(
            f"{self.options.path} is not a usable {kind} ({reason}). "
            "Check model.kind and model.path, or export it again."
        )

    def _open_for_batches(self, placement: Placement) -> Forward:
        forward, least = with_rows_checked(self.open(placement)), self._least_batch()
        return _filled_to(least, forward) if least > 1 else forward

    def _open_for_one(self, placement: Placement) -> Forward:
        forward = self.open(placement)
        if not self._needs_item_axis:
            return forward
        return lambda sample: forward({name: array[None] for name, array in sample.items()})

    def _least_batch(self) -> int:
        if isinstance(self._batch_axis, int):
            return self._batch_axis
        return self._interface.least_batch()

    def _describe_axes(self) -> tuple[dict[str, tuple[str, ...]], dict[str, tuple[int, int]]]:
        """Returns the names of an item's axes and their ranges, which keep a generated sample to one item."""
        names, ranges = dict(self._interface.axis_names), dict(self._interface.axis_ranges)
        if self._batch_axis != "none":
            return {name: axes[1:] for name, axes in names.items()}, ranges
        chosen: int | str = self.options.batch_axis
        is_length = self._finding.is_length if isinstance(self._finding, NoBatch) else None
        if chosen == "auto" and not is_length:
            for name in self._interface.unnamed_batch_axes(certain=is_length is False):
                first = names[name][0] or "batch"
                least, _ = ranges.get(first, (1, 1))
                names[name], ranges[first] = (first, *names[name][1:]), (least, least)
        return names, ranges

    def _caveats(self) -> list[str]:
        match self._finding:
            case NoBatch(evidence):
                if self._needs_item_axis:
                    remedy = "Each input is given a first axis of 1; model.batch_axis: none takes the data as written."
                else:
                    remedy = "Set model.batch_axis: none to say so, or dynamic if it is one."
                return [f"Nothing is batched, because the first axis is no batch axis: {evidence}. {remedy}"]
            case Unchecked(reason):
                return [
                    f"The first axis is assumed to count items. That could not be checked, because {reason}. "
                    "Set model.batch_axis: dynamic if it does, and none if not."
                ]
        return []

    def _batch_limit(self) -> int | None:
        if isinstance(self._batch_axis, int):
            return self._batch_axis
        return 1 if self._batch_axis == "none" else self._interface.batch_limit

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
    def _guessed_axis(self) -> int | str:
        return self._interface.guess_batch_axis()

    @property
    def _batch_axis(self) -> int | str:
        chosen: int | str = self.options.batch_axis
        if chosen != "auto":
            return chosen
        return "none" if isinstance(self._finding, NoBatch) else self._guessed_axis


def _per_item(tensors: Tensors, batched: bool) -> dict[str, Tensor | None]:
    first_axis = 1 if batched else 0
    return {
        name: Tensor(shape=tensor.shape[first_axis:], dtype=tensor.dtype) if tensor else None
        for name, tensor in tensors.items()
    }


def _to_rank(outputs: Arrays, chosen: str | None, spare: Collection[str]) -> NDArray[Any]:
    if not chosen:
        outputs = {name: output for name, output in outputs.items() if name not in spare}
        # Scores say more than ids.
        candidates = [name for name, output in outputs.items() if output.dtype.kind == "f"] or list(outputs)
        if len(candidates) == 1:
            return outputs[candidates[0]]
    elif chosen in outputs:
        return outputs[chosen]
    raise InputError(f"the outputs are {list(outputs)}. Say which to rank with model.ranked_output")


def _filled_to(size: int, forward: Forward) -> Forward:
    """Returns a function that fills a short batch with copies of its last item, and drops their outputs."""

    def filled(batch: Arrays) -> Arrays:
        items = len(next(iter(batch.values())))
        if items >= size:
            return forward(batch)
        rows = np.arange(size).clip(max=items - 1)
        outputs = forward({name: array[rows] for name, array in batch.items()})
        return {name: array[:items] for name, array in outputs.items()}

    return filled
