"""A bad export or quantisation runs just as fast as a good one, so each is checked when it is built."""

import numpy as np

from loadstone import Arrays, InputError

_LEAST_CORRELATION = {"fp32": 0.9999, "int8": 0.9}


def check_agreement(name: str, precision: str, expected: Arrays, actual: Arrays) -> None:
    logits = [np.ravel([outputs[output] for output in expected]) for outputs in (expected, actual)]
    correlation = float(np.corrcoef(logits)[0, 1])
    if not correlation >= _LEAST_CORRELATION[precision]:
        raise InputError(
            f"{name} on ONNX Runtime in {precision} does not agree with the original: the logits correlate "
            f"at {correlation:.4f}, under {_LEAST_CORRELATION[precision]}. "
            + ("Set model.precision: fp32." if precision == "int8" else "Set model.runtime: torch.")
        )
