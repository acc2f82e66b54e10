"""Generates seeded random inputs as the `synthetic` data set."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from loadstone import Arrays, Count, Dataset, Description, InputError, Options, Tensor

_RESIDENT_BYTES = 1 << 30


class SyntheticOptions(Options):
    count: Count = 1024
    """The number of distinct samples."""
    inputs: dict[str, Tensor] = Field(default_factory=dict)
    """Each input's `shape` and `dtype`, such as `{x: {shape: [2], dtype: float32}}`. Without it, the model's own."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same samples."""


class Synthetic(Dataset):
    """Generated inputs: floats from 0 to 1, integers of 0 or 1, which are valid as ids and masks, and short strings."""

    Options = SyntheticOptions
    options: SyntheticOptions
    generated = True

    def open(self, model: Description) -> None:
        self.warn(
            "The inputs are generated. A model whose speed depends on its data may behave otherwise on real ones."
        )
        self._inputs: dict[str, Tensor] = {}
        tensors = dict(model.signature.inputs)
        for name, given in self.options.inputs.items():
            # What is left unsaid stays as the signature has it.
            known = tensors.get(name)
            tensors[name] = Tensor(**known.model_dump() | given.model_dump(exclude_unset=True)) if known else given
        if self.options.inputs.keys() - model.signature.inputs.keys():
            tensors = {name: tensors[name] for name in self.options.inputs}
        if not tensors and model.name != "synthetic":
            self.warn(
                "Nothing says what the model takes, so each sample is a made-up `x` of two floats. Set `dataset`."
            )
        for name, tensor in (tensors or {"x": Tensor(shape=(2,))}).items():
            if tensor is None:
                raise InputError(
                    f"the model does not give the shape of its input '{name}', so none can be generated. "
                    f"Set dataset.inputs: {{{name}: {{shape: [...], dtype: float32}}}}."
                )
            self._inputs[name] = filled = tensor.filled_in()
            if filled.shape != tensor.shape:
                shape = list(filled.shape)
                self.warn(
                    f"'{name}' may have any length, and was given {shape}. "
                    f"Choose another with --set 'dataset.inputs.{name}.shape={shape}'."
                )
        size = sum(math.prod(tensor.shape) * tensor.numpy_dtype.itemsize for tensor in self._inputs.values())
        if size > _RESIDENT_BYTES:
            raise InputError(f"dataset.inputs: one sample would take {size:,} bytes, over 1 GiB. Use smaller shapes.")
        self.resident = _RESIDENT_BYTES // max(size, 4096)

    def __len__(self) -> int:
        return self.options.count

    def sample(self, index: int) -> Arrays:
        generator = np.random.default_rng([self.options.seed, index])
        return {name: _draw(generator, tensor) for name, tensor in self._inputs.items()}


def _draw(generator: np.random.Generator, tensor: Tensor) -> NDArray[Any]:
    shape = (1, *tensor.shape)
    if tensor.dtype == "bytes":
        return np.array([generator.bytes(8).hex().encode() for _ in range(math.prod(shape))], object).reshape(shape)
    values = generator.random(shape) if tensor.dtype.startswith("float") else generator.integers(0, 2, shape)
    return values.astype(tensor.dtype)
