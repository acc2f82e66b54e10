"""Defines a model whose service time is known, for checking the harness and for what-if studies."""

import time

import numpy as np
from pydantic import Field

from loadstone import Arrays, Description, Duration, LatencyTable, Model, Options, Resources, Signature, Tensor

# A sleep overshoots by about this much, so the end of the wait is spent watching the clock.
_OVERSHOOT = 100e-6


class SyntheticOptions(Options):
    latency: Duration = 0.001
    """The service time of each batch, whatever its size. 0ms is allowed."""
    latency_table: LatencyTable = Field(default_factory=dict)
    """In place of `latency`, times by batch size, such as `{1: 1ms, 64: 5ms}`. Others lie on the line between."""
    outputs: dict[str, Tensor] = Field(default_factory=dict)
    """Answer with zeros of these shapes, such as `{y: {shape: [768], dtype: float32}}`, in place of the echo."""


class Synthetic(Model):
    """Takes any input, waits a known time for each batch and echoes it."""

    Options = SyntheticOptions
    options: SyntheticOptions

    def describe(self) -> Description:
        return Description(name="synthetic", signature=Signature(outputs={**self.options.outputs}))

    def resources(self) -> Resources:
        return Resources(reads_only=True)

    def predict(self, batch: Arrays) -> Arrays:
        options = self.options
        latency = self._from_table(len(next(iter(batch.values())))) if options.latency_table else options.latency
        if latency:
            end = time.perf_counter() + latency
            time.sleep(max(0.0, latency - _OVERSHOOT))
            while time.perf_counter() < end:
                pass
        if not options.outputs:
            return batch
        items = len(next(iter(batch.values())))
        return {name: tensor.zeros(items) for name, tensor in options.outputs.items()}

    def _from_table(self, items: int) -> float:
        sizes, seconds = zip(*sorted(self.options.latency_table.items()), strict=True)
        # Past the table's end the device is taken to be full, so the time grows with the items.
        return float(np.interp(items, sizes, seconds) * max(1, items / sizes[-1]))
