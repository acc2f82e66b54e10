"""A model whose service time is known, for checking the harness and for what-if studies."""

import time

from pydantic import Field

from loadstone import Arrays, Description, Duration, Model, Options, Signature, Tensor

# A sleep overshoots by about this much, so the end of the wait is spent watching the clock.
_OVERSHOOT = 100e-6


class SyntheticOptions(Options):
    latency: Duration = 0.001
    """The service time of each batch, whatever its size. 0ms is allowed."""
    outputs: dict[str, Tensor] = Field(default_factory=dict)
    """Answer with zeros of these shapes, such as `{y: {shape: [768], dtype: float32}}`, in place of the echo."""


class Synthetic(Model):
    """Takes any input, waits a fixed time for each batch and echoes it."""

    Options = SyntheticOptions
    options: SyntheticOptions

    def describe(self) -> Description:
        return Description(name="synthetic", signature=Signature(outputs={**self.options.outputs}))

    def predict(self, batch: Arrays) -> Arrays:
        options = self.options
        if options.latency:
            end = time.perf_counter() + options.latency
            time.sleep(max(0.0, options.latency - _OVERSHOOT))
            while time.perf_counter() < end:
                pass
        if not options.outputs:
            return batch
        items = len(next(iter(batch.values())))
        return {name: tensor.zeros(items) for name, tensor in options.outputs.items()}
