"""Describes the named arrays that a model takes and gives."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from loadstone.sdk.axis_lengths import USUAL_LENGTH
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.options import Options

# A sample or a batch. The leading axis of every array counts items.
Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_DTYPES = ["bool", "bytes", "float16", "float32", "float64"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]


def type_name(array: NDArray[Any]) -> str:
    return "bytes" if array.dtype.hasobject else array.dtype.name


class Tensor(Options):
    shape: tuple[int, ...] = ()
    """One item's shape, without the batch axis. -1 is any length."""
    dtype: str = "float32"
    """A NumPy type name, or `bytes` for strings, which are held as an array of bytes objects."""
    per_sample: bool = False
    """The input belongs to the whole sample: it arrives once, and the engine repeats it for each item."""

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, dtype: str) -> str:
        dtype = "bytes" if dtype in ("string", "str") else dtype
        if dtype not in _DTYPES:
            raise ValueError(f"unknown type '{dtype}'. {suggest(dtype, _DTYPES)}")
        return dtype

    @field_validator("shape")
    @classmethod
    def _possible_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if any(size < 1 and size != -1 for size in shape):
            raise ValueError(f"{list(shape)} is not a shape. Sizes are 1 or more, or -1 for any length.")
        return shape

    @cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.dtype == "bytes" else self.dtype)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(wanted in (-1, size) for wanted, size in zip(self.shape, shape, strict=True))
        )

    def filled_in(self) -> "Tensor":
        """Returns a copy with a length for each open axis, for making up inputs."""
        return Tensor(shape=tuple(USUAL_LENGTH if size == -1 else size for size in self.shape), dtype=self.dtype)

    def zeros(self, items: int = 1) -> NDArray[Any]:
        shape = (items, *(abs(size) for size in self.shape))
        return np.full(shape, b"", object) if self.dtype == "bytes" else np.zeros(shape, self.dtype)


class Signature(Options):
    """Lists a model's inputs and outputs.

    Empty `inputs` or `outputs` mean that any are possible. None stands for any type and shape.
    """

    inputs: dict[str, Tensor | None] = Field(default_factory=dict)
    outputs: dict[str, Tensor | None] = Field(default_factory=dict)
    batched: bool = True
    """False for a model with no batch axis, which gets one item at a time without that axis."""
    # These two are not written out, since released clients refuse a key that they do not know. `NodeInfo` carries them.
    optional: dict[str, Tensor | None] = Field(default_factory=dict, exclude=True)
    """Further inputs, which the model can do without. Each is fed only if the data has it."""
    spare_outputs: tuple[str, ...] = Field(default=(), exclude=True)
    """Those of the outputs that a data set gets only by naming them."""

    @property
    def all_inputs(self) -> dict[str, Tensor | None]:
        return self.inputs | self.optional

    def with_outputs(self, names: Sequence[str]) -> "Signature":
        """Returns a copy with only these outputs, if any are named."""
        for name in names:
            if self.outputs and name not in self.outputs:
                raise InputError(f"nodes.outputs: the model has no output '{name}'. {suggest(name, self.outputs)}")
        return self.model_copy(update={"outputs": {name: self.outputs.get(name) for name in names}}) if names else self

    def per_item(self, sample: Arrays) -> Arrays:
        """Returns the sample as a batch: a read-only view that repeats the whole sample's inputs for each item."""
        items = max(map(len, sample.values()))
        return {
            name: array if len(array) == items else np.broadcast_to(array, (items, *array.shape[1:]))
            for name, array in sample.items()
        }

    def check(self, sample: Arrays) -> None:
        """Raises InputError unless the sample has the needed inputs and no unknown ones, with one count of items."""
        inputs = self.all_inputs
        if inputs and not self.inputs.keys() <= sample.keys() <= inputs.keys():
            raise InputError(f"the model takes the inputs {list(inputs)}, but got {list(sample)}.")
        counts = set()
        for name, array in sample.items():
            if array.ndim == 0:
                raise InputError(f"input '{name}' is a scalar, but needs a leading axis that counts items.")
            tensor = inputs.get(name)
            if tensor is not None and array.dtype != tensor.numpy_dtype:
                raise InputError(f"input '{name}' is {type_name(array)}, but the model takes {tensor.dtype}.")
            if tensor is not None and not tensor.fits(array.shape[1:]):
                raise InputError(
                    f"input '{name}' has shape {list(array.shape)}, but the model takes "
                    f"{[-1, *tensor.shape]}, where the first axis counts items and -1 is any length."
                )
            if tensor is None or not tensor.per_sample:
                counts.add(len(array))
            elif len(array) != 1:
                raise InputError(f"input '{name}' belongs to the whole sample, so its first axis must be 1.")
        if len(counts) != 1 or 0 in counts:
            sizes = {name: len(array) for name, array in sample.items()}
            raise InputError(f"a sample needs one or more items, the same number in each input, but has {sizes}.")
