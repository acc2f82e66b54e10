"""Holds what a model file says about itself, and guesses from that whether its first axis counts items."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from loadstone import Tensor

# Whole shapes, with any batch axis. None where the file does not say.
Tensors: TypeAlias = Mapping[str, Tensor | None]

_BATCH_NAME = re.compile(r"batch|^bs?$", re.IGNORECASE)
# What exporters call an axis that nobody named. It says nothing of what the axis counts.
_PLACEHOLDER = re.compile(r"|n|none|\?|s\d+|unk__\d+|dynamicdimension\.\d+|.*_(dynamic_axes|dim)_\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Interface:
    inputs: Tensors
    outputs: Tensors
    optional: Tensors = field(default_factory=dict)
    # Among the outputs, those that a data set gets only by naming them.
    spare_outputs: tuple[str, ...] = ()
    # For each input, its axes' names or formulas, with "" for none.
    axis_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The shortest and longest that a named axis may be.
    axis_ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # For each input of ids, the rows of the table that it looks up.
    vocabularies: Mapping[str, int] = field(default_factory=dict)
    # False if the inputs' types rule a batch out.
    may_batch: bool = True
    batch_limit: int | None = None
    # Weights that are kept beside the model's file.
    weight_files: Sequence[Path] = ()

    def guess_batch_axis(self) -> int | str:
        """Returns `dynamic`, a fixed batch size, or `none`."""
        if self.why_no_batch():
            return "none"
        size = next((tensor.shape[0] for tensor in self.inputs.values() if tensor), -1)
        return "dynamic" if size == -1 else size

    def why_no_batch(self) -> str | None:
        """Returns what in the file shows that the first axis does not count items, if anything does."""
        inputs = [tensor.shape for tensor in self.inputs.values() if tensor]
        outputs = [tensor.shape for tensor in self.outputs.values() if tensor]
        if not self.may_batch:
            return "the model takes a list or a plain value"
        if () in inputs + outputs:
            return "an input or output has no axes"
        firsts = {names[0] for names in self._needed_names()}
        others = {name for names in self._needed_names() for name in names[1:] if name}
        if later := sorted(name for name in others if name in firsts or _BATCH_NAME.search(name)):
            return f"the file has '{later[0]}' on a later axis"
        # As a graph's nodes and edges do.
        meanings = {
            "batch" if _BATCH_NAME.search(name) else name for name in firsts if not _PLACEHOLDER.fullmatch(name)
        }
        sizes = {shape[0] for shape in inputs}
        if len(sizes) > 1 or len(meanings) > 1:
            return "the inputs differ in it"
        size = sizes.pop() if sizes else -1
        # Under an open axis the outputs prove nothing: converters of trees declare one row, and then give many.
        if size != -1 and any(shape[0] not in (size, -1) for shape in outputs):
            return "the outputs do not share it"
        if size != -1 and all(len(shape) == 1 for shape in inputs):
            return "it is the inputs' only axis, and has a fixed length"
        return None

    def least_batch(self) -> int:
        ranges = [self.axis_ranges[names[0]] for names in self._needed_names() if names[0] in self.axis_ranges]
        return max((least for least, _ in ranges), default=1)

    def unnamed_batch_axes(self, *, certain: bool) -> list[str]:
        """Lists the inputs with an open, unnamed first axis. Unless `certain`, only where it looks like a batch."""
        every_name = [name for names in self._needed_names() for name in names]
        if any(map(_BATCH_NAME.search, every_name)):
            return []
        found = []
        for name, tensor in self.inputs.items():
            first, *others = self.axis_names.get(name) or ("",)
            # [N, N] relates N things to each other, and [N, 4] may well list them.
            square = first and first in others
            shape = tensor.shape if tensor else ()
            # Recurrent layers take [time, 1, features].
            time_first = len(shape) == 3 and shape[1] == 1 and shape[2] != -1
            likely = (shape == (-1, -1) or len(shape) > 2) and not time_first
            if shape[:1] == (-1,) and (certain or likely) and _PLACEHOLDER.fullmatch(first) and not square:
                found.append(name)
        return found

    def _needed_names(self) -> list[tuple[str, ...]]:
        return [names for name in self.inputs if (names := self.axis_names.get(name))]
