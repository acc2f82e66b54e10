"""Compares a model file's outputs under two runtimes, because a wrong conversion runs just as fast."""

from collections.abc import Sequence

import numpy as np

from loadstone import Arrays
from loadstone_suts.runtimes.network import Forward

_SAMPLES = 4
# How far the outputs may be from the plain ones, as a share of their length as a vector.
_TOLERANCE = {"fp32": 0.02, "bf16": 0.1}


def first_disagreement(precision: str, plain: Forward, other: Forward, samples: Sequence[Arrays]) -> str | None:
    """Only floats are compared, since a rounding may rightly change a chosen id."""
    for sample in samples[:_SAMPLES]:
        try:
            expected = plain(sample)
        except Exception:
            # The run itself reports a sample that the model cannot take.
            continue
        try:
            actual = other(sample)
        except Exception as error:
            return f"it fails on a sample ({' '.join(str(error).split())[-200:]})"
        for name, wanted in expected.items():
            if wanted.shape != actual[name].shape:
                return f"'{name}' has the shape {list(actual[name].shape)}, not {list(wanted.shape)}"
            if wanted.dtype.kind != "f":
                continue
            finite = np.isfinite(wanted)
            wanted, got = wanted[finite].astype(np.float64), actual[name][finite]
            gap = float(np.linalg.norm(got - wanted)) / max(float(np.linalg.norm(wanted)), 1e-3)
            # In this order, a gap of NaN fails.
            if not gap <= _TOLERANCE[precision]:
                return f"'{name}' is off by {gap:.1%}"
    return None
