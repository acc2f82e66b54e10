"""Generates seeded random inputs as the `synthetic` data set."""

import math

import numpy as np
from pydantic import Field

from loadstone import Arrays, Count, Dataset, Description, InputError, InputMaker, Options
from loadstone_datasets.lifelike import BY_TASK, sound_seconds

_RESIDENT_BYTES = 1 << 30


class SyntheticOptions(Options):
    count: Count = 1024
    """The number of distinct samples."""
    inputs: dict[str, InputMaker.Input] = Field(default_factory=dict)
    """An input's `shape`, `dtype` and `values`, such as `{x: {shape: [2], dtype: float32}}`. Else the model's own."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same samples."""


class Synthetic(Dataset):
    """Generated inputs, which suit the model's task or else its signature and the inputs' names."""

    Options = SyntheticOptions
    options: SyntheticOptions
    generated = True

    def open(self, model: Description) -> None:
        self._lifelike = None if self.options.inputs else BY_TASK.get(model.task or "")
        if self._lifelike:
            self.warn(f"The inputs are generated: {self._lifelike.description}. Set dataset.path to use your own.")
            self.resident = self._lifelike.resident
            if "audio" in self._lifelike.makers:
                self.audio_seconds = [sound_seconds(self._generator(index)) for index in range(len(self))]
            return
        self.warn(
            "The inputs are generated. A model whose speed depends on its data may behave otherwise on real ones."
        )
        given = self.options.inputs
        if not given and not model.signature.inputs:
            given = {"x": InputMaker.Input(shape=(2,))}
            if model.name != "synthetic":
                self.warn(
                    "Nothing says what the model takes, so each sample is a made-up `x` of two floats. Set `dataset`."
                )
        self._maker = InputMaker(model, given)
        for assumption in self._maker.assumptions:
            self.warn(assumption)
        size = sum(math.prod(tensor.shape) * tensor.numpy_dtype.itemsize for tensor in self._maker.tensors.values())
        if size > _RESIDENT_BYTES:
            raise InputError(f"dataset.inputs: one sample would take {size:,} bytes, over 1 GiB. Use smaller shapes.")
        self.resident = _RESIDENT_BYTES // max(size, 4096)

    def __len__(self) -> int:
        return self.options.count

    def sample(self, index: int) -> Arrays:
        if self._lifelike:
            generator = self._generator(index)
            return {name: np.array([make(generator)], object) for name, make in self._lifelike.makers.items()}
        return self._maker.sample(self.options.seed, index)

    def _generator(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, index])
