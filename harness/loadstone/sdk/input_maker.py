"""Makes up inputs on which a model does a whole sample's work, and says what it assumed."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, model_validator

from loadstone.sdk.axis_lengths import USUAL_LENGTH, AxisLengths
from loadstone.sdk.binding import cast
from loadstone.sdk.errors import InputError
from loadstone.sdk.model import Description
from loadstone.sdk.signature import Arrays, Tensor

_SAMPLE_RATE = 16_000
_WAVEFORM = re.compile(r"input_values|waveform|^(audio|wavs?)$")
_LENGTH = re.compile(r"(^|_)(len|lens|length|lengths)$")
_FACTOR = re.compile(r"(^|_)(speed|scales?|temperature)$|^scale_factor$")
_FEW_FACTORS = 4
_IDS = re.compile(r"(^|_)(ids?|tokens)$")


class _Input(Tensor):
    values: FiniteFloat | tuple[FiniteFloat, FiniteFloat] | None = None
    """One number for every value, or the lowest and the highest to draw from. Without it, the name and type decide."""

    @model_validator(mode="after")
    def _lowest_first(self) -> Self:
        if isinstance(self.values, tuple) and self.values[0] > self.values[1]:
            raise ValueError(f"has the values {list(self.values)}. Write the lowest first.")
        return self


@dataclass(frozen=True)
class _Values:
    lowest: float
    highest: float
    # Why these were chosen, if that is a guess worth stating.
    reason: str = ""
    # They count up along the last axis, and are not drawn.
    counting: bool = False

    def __str__(self) -> str:
        return f"{self.lowest:g}" if self.lowest == self.highest else f"[{self.lowest:g}, {self.highest:g}]"


class InputMaker:
    """Makes seeded samples for a model's signature. `given` overrides any input's shape, type or values."""

    Input: TypeAlias = _Input

    def __init__(self, model: Description, given: Mapping[str, _Input] | None = None) -> None:
        self._model, self._given = model, given or {}
        self.assumptions: list[str] = []
        self._declared = self._join_given()
        self.tensors = self._fill_in_shapes()
        self._values = {name: self._choose_values(name) for name in self.tensors}
        for name, values in self._values.items():
            if values.reason:
                self.assumptions.append(
                    f"'{name}' was taken for {values.reason}, and given {'values in ' if ',' in str(values) else ''}"
                    f"{values}. Choose others with --set 'dataset.inputs.{name}.values={values}'."
                )

    def sample(self, seed: int, index: int) -> Arrays:
        generator = np.random.default_rng([seed, index])
        return {name: _draw(generator, tensor, self._values[name]) for name, tensor in self.tensors.items()}

    def _join_given(self) -> dict[str, Tensor]:
        known = self._model.signature.all_inputs
        # Names that the model lacks are for `bind` to match, and then make up the whole sample.
        needed = self._model.signature.inputs if self._given.keys() <= known.keys() else {}
        tensors = {}
        for name in {**needed, **self._given}:
            tensor, given = known.get(name), self._given.get(name)
            if given:
                # What is left unsaid stays as the signature has it.
                unsaid = tensor.model_dump() if tensor else {}
                tensor = Tensor(**unsaid | given.model_dump(exclude_unset=True, exclude={"values"}))
            if tensor is None:
                raise InputError(
                    f"the model does not give the shape of its input '{name}', so none can be generated. "
                    f"Set dataset.inputs: {{{name}: {{shape: [...], dtype: float32}}}}."
                )
            tensors[name] = tensor
        return tensors

    def _fill_in_shapes(self) -> dict[str, Tensor]:
        lengths = AxisLengths(self._model.axis_ranges)
        for name, tensor in self._declared.items():
            for axis, size in zip(self._axis_names(name), tensor.shape, strict=True):
                if size != -1:
                    lengths.fix(axis, size)
        tensors = {}
        alike: dict[tuple[int, ...], list[str]] = {}
        for name, tensor in self._declared.items():
            is_waveform = (
                _WAVEFORM.search(name.lower()) and tensor.dtype.startswith("float") and tensor.shape[-1:] == (-1,)
            )
            usual = _SAMPLE_RATE if is_waveform else USUAL_LENGTH
            shape = [
                lengths.of(axis, usual) if size == -1 else size
                for axis, size in zip(self._axis_names(name), tensor.shape, strict=True)
            ]
            tensors[name] = Tensor(shape=tuple(shape), dtype=tensor.dtype)
            if -1 in tensor.shape:
                alike.setdefault(tuple(shape), []).append(name)
        # A decoder may have a hundred inputs of one shape.
        for filled, (name, *others) in alike.items():
            self.assumptions.append(
                f"'{name}' may have any length, and was given {list(filled)}{_and_others(others)}. "
                f"Choose another with --set 'dataset.inputs.{name}.shape={list(filled)}'."
            )
        return tensors

    def _axis_names(self, name: str) -> tuple[str, ...]:
        rank, names = len(self._declared[name].shape), self._model.axis_names.get(name, ())
        return names if len(names) == rank else ("",) * rank

    def _choose_values(self, name: str) -> _Values:
        tensor = self.tensors[name]
        given = self._given[name].values if name in self._given else None
        if given is not None:
            lowest, highest = given if isinstance(given, tuple) else (given, given)
            try:
                if tensor.dtype == "bytes":
                    raise InputError(f"'{name}' holds text.")
                cast(name, np.array([lowest, highest]), tensor.dtype)
            except InputError as error:
                raise InputError(f"dataset.inputs.{name}.values: {error} Change or remove the values.") from error
            return _Values(lowest, highest)
        return _Values(0, 1) if tensor.dtype == "bytes" else self._guess_values(name, tensor)

    def _guess_values(self, name: str, tensor: Tensor) -> _Values:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().partition(":")[0]
        whole = tensor.numpy_dtype.kind in "iu"
        if "mask" in words:
            # PyTorch's padding masks mark what is left out; all others mark what counts.
            value = 0 if "pad" in words else 1
            return _Values(value, value, "a mask that hides nothing")
        if _LENGTH.search(words) and math.prod(tensor.shape) == 1 and (sequence := self._sequence_for(name, words)):
            length = self._length_of(sequence)
            return _Values(length, length, f"the length of '{sequence}'")
        if whole and words in ("sr", "sample_rate", "sampling_rate"):
            return _Values(_SAMPLE_RATE, _SAMPLE_RATE, "a sample rate")
        if not whole and _FACTOR.search(words) and math.prod(tensor.shape) <= _FEW_FACTORS:
            return _Values(1, 1, "a factor that changes nothing")
        if whole and "position" in words and tensor.shape:
            return _Values(0, tensor.shape[-1] - 1, "positions that count up", counting=True)
        if whole and (rows := self._model.vocabularies.get(name)):
            return _Values(0, min(rows - 1, np.iinfo(tensor.dtype).max), f"ids in a table of {rows:,} rows")
        if whole and _IDS.search(words):
            return _Values(0, 1, "ids in a table of unknown size")
        if tensor.dtype == "uint8" and len(tensor.shape) >= 2:
            return _Values(0, 255, "pixels")
        return _Values(0, 1)

    def _sequence_for(self, name: str, words: str) -> str | None:
        """Finds the input whose length this one gives: one that is named like it, or else the largest."""
        stem = _LENGTH.sub("", words)
        sizes = {other: math.prod(tensor.shape) for other, tensor in self.tensors.items() if other != name}
        sequences = [other for other in sizes if sizes[other] > 1]
        named_alike = [other for other in sequences if stem and other.lower().startswith(stem)]
        return max(named_alike or sequences, key=sizes.__getitem__, default=None)

    def _length_of(self, name: str) -> int:
        """Gives an input's longest open axis, or its longest if none is open."""
        shape, declared = self.tensors[name].shape, self._model.signature.all_inputs.get(name)
        sizes = declared.shape if declared else ()
        return max([length for length, size in zip(shape, sizes, strict=False) if size == -1 and length > 1] or shape)


def _and_others(names: list[str]) -> str:
    if not names:
        return ""
    return f", as was '{names[0]}'" if len(names) == 1 else f", as were '{names[0]}' and {len(names) - 1} more"


def _draw(generator: np.random.Generator, tensor: Tensor, values: _Values) -> NDArray[Any]:
    shape = (1, *tensor.shape)
    if tensor.dtype == "bytes":
        return np.array([generator.bytes(8).hex().encode() for _ in range(math.prod(shape))], object).reshape(shape)
    if values.counting:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(tensor.dtype, order="C")
    if tensor.dtype.startswith("float"):
        return generator.uniform(values.lowest, values.highest, shape).astype(tensor.dtype)
    return generator.integers(int(values.lowest), int(values.highest) + 1, shape).astype(tensor.dtype)
