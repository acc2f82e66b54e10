"""Defines the six recommender plugins: what they take, and which samples they refuse."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from loadstone import (
    Arrays,
    Description,
    InputError,
    Model,
    Placement,
    Resources,
    Signature,
    Tensor,
    fingerprint,
    require,
)
from loadstone_suts.recommenders.options import (
    DienOptions,
    DinOptions,
    DlrmOptions,
    FeatureOptions,
    MultiTaskOptions,
    NcfOptions,
    RecommenderOptions,
    WideDeepOptions,
)
from loadstone_suts.runtimes.devices import CPU, find_devices

# The key in a checkpoint's metadata for the fingerprint of the file that it was trained on.
TRAINED_ON = "trained_on"
_PER_SAMPLE = ("user", "history")
_TOLERANCES = {"fp32": 1e-4, "fp16": 0.01, "bf16": 0.05}
_GPU_BATCH = 4096
_EXAMPLE_ITEMS = 128
_MOST_HEADER_BYTES = 1 << 20


class Recommender(Model):
    options: RecommenderOptions
    name: ClassVar[str]
    cpu_batch: ClassVar[int] = 256

    def describe(self) -> Description:
        options = self.options
        inputs: dict[str, Tensor | None] = {}
        if isinstance(options, FeatureOptions):
            inputs["dense"] = Tensor(shape=(options.dense,))
        for name, limits in self._limits.items():
            steps = (options.history,) if name == "history" and isinstance(options, DinOptions) else ()
            inputs[name] = Tensor(shape=(*steps, len(limits)), dtype="int32", per_sample=name in _PER_SAMPLE)
        tasks = options.outputs if isinstance(options, WideDeepOptions) else 1
        scaled = f"The embedding tables are scaled by {options.table_scale:g}, to {self._table_bytes / 1e6:,.0f} MB."
        return Description(
            name=self.name,
            signature=Signature(inputs=inputs, outputs={"probability": Tensor(shape=(tasks,))}),
            tables=options.id_inputs(),
            trained=options.checkpoint is not None,
            calibration=self._training_data(),
            caveats=[] if options.table_scale == 1 else [f"{scaled} Speed depends on their size."],
        )

    def resources(self) -> Resources:
        require("models", "torch", "safetensors")
        options = self.options
        self._devices = find_devices(options.device)
        resolved = options.model_dump(include={"precision", "table_scale"})
        return Resources(
            self._devices,
            parallel=True,
            best_batch=self.cpu_batch if self._devices == CPU else _GPU_BATCH,
            # They are built in fp32 on the host, and converted from there.
            memory=4 * options.table_values() + (0 if options.precision == "fp32" else self._table_bytes),
            per_gpu=2,
            memory_remedy="Lower model.table_scale",
            resolved={**resolved, "devices": list(self._devices), "table_bytes": self._table_bytes},
        )

    def load(self) -> None:
        from loadstone_suts.recommenders.loaded import LoadedRecommender

        self._loaded = LoadedRecommender(self.options, self._devices)

    def fingerprint(self) -> str:
        behaviour = self.options.model_dump(exclude={"device"})
        return fingerprint(self.name, behaviour)

    def instance(self, placement: Placement) -> Callable[[Any], Arrays]:
        predict = self._loaded.instance(placement)
        if placement.device != "cpu":
            # A run's own warm-up may send an accelerator pool nothing.
            example = self.describe().signature.per_item(self.example())
            predict(self.feed({name: array.copy() for name, array in example.items()}))
        return predict

    def feed(self, batch: Arrays) -> Any:
        return self._loaded.feed(batch)

    def reference(self) -> tuple[Callable[[Arrays], Arrays], float]:
        return self._loaded.reference(), _TOLERANCES[self.options.precision]

    def check(self, sample: Arrays) -> None:
        for name, limits in self._limits.items():
            ids = _real_steps(sample[name][0]) if name == "history" else sample[name]
            # As unsigned, a negative id is too large as well.
            if (outside := ids.view(np.uint32) >= limits).any():
                row, column = np.argwhere(outside)[0]
                raise InputError(
                    f"'{name}' holds the id {ids[row, column]} at [{row}, {column}], "
                    f"outside its table's 0 to {limits[column] - 1}."
                )
        if "dense" in sample and not np.isfinite(sample["dense"]).all():
            raise InputError("'dense' holds NaN or infinity.")

    def example(self) -> Arrays:
        inputs = self.describe().signature.inputs
        return {
            name: tensor.zeros(1 if tensor.per_sample else _EXAMPLE_ITEMS) for name, tensor in inputs.items() if tensor
        }

    def _training_data(self) -> list[str]:
        # Read by hand, since describing a model needs no extra. `load` reports a file that is not safetensors.
        if self.options.checkpoint:
            with suppress(OSError, ValueError, KeyError, TypeError), self.options.checkpoint.open("rb") as file:
                header = file.read(min(int.from_bytes(file.read(8), "little"), _MOST_HEADER_BYTES))
                return [str(json.loads(header)["__metadata__"][TRAINED_ON])]
        return []

    @property
    def _table_bytes(self) -> int:
        return self.options.table_values() * (4 if self.options.precision == "fp32" else 2)

    @cached_property
    def _limits(self) -> dict[str, NDArray[np.uint32]]:
        """Maps each input of ids to the number of rows in each column's table."""
        limits = {}
        for name, tables in self.options.id_inputs().items():
            rows, lookups = zip(*tables, strict=True)
            if max(rows) >= 2**31:
                raise InputError(f"a table would have {max(rows):,} rows, but ids are int32. Lower model.table_scale.")
            limits[name] = np.repeat(rows, lookups).astype(np.uint32)
        return limits


def _real_steps(history: NDArray[Any]) -> NDArray[Any]:
    steps = np.flatnonzero((history != -1).any(axis=1))
    if not len(steps):
        raise InputError("'history' is empty: every step is -1, and a user needs at least one.")
    return history[: steps[-1] + 1]


class Dlrm(Recommender):
    """DLRM, with concatenation, dot-product or DCN-v2 interactions."""

    name = "dlrm"
    Options = DlrmOptions


class WideDeep(Recommender):
    """Wide & Deep."""

    name = "wide-deep"
    Options = WideDeepOptions


class MultiTaskWideDeep(Recommender):
    """Wide & Deep with a tower for each of several tasks."""

    name = "mt-wide-deep"
    Options = MultiTaskOptions


class Ncf(Recommender):
    """Neural collaborative filtering (NeuMF)."""

    name = "ncf"
    Options = NcfOptions
    cpu_batch = 1024


class Din(Recommender):
    """Deep Interest Network: attention over a user's history."""

    name = "din"
    Options = DinOptions
    # Each item brings its whole history, and larger batches fall out of the cache.
    cpu_batch = 32


class Dien(Recommender):
    """Deep Interest Evolution Network: a GRU, attention and an AUGRU over a user's history."""

    name = "dien"
    Options = DienOptions
