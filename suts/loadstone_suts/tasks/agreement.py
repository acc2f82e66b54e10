"""Checks a converted model against fp32, because a bad export or quantisation runs just as fast as a good one."""

import numpy as np

from loadstone import Arrays

_LEAST_CORRELATION = {"fp32": 0.9999, "fp16": 0.99, "bf16": 0.99, "int8": 0.9}


def poor_correlation(precision: str, expected: Arrays, actual: Arrays) -> str | None:
    """Says how weakly the logits correlate, or returns None if they do so well enough for this precision."""
    logits = [np.concatenate([outputs[name].ravel() for name in expected]) for outputs in (expected, actual)]
    if logits[0].shape != logits[1].shape:
        return "the outputs differ in shape"
    correlation, least = float(np.corrcoef(logits)[0, 1]), _LEAST_CORRELATION[precision]
    # In this order, a correlation of NaN fails.
    if correlation >= least:
        return None
    return f"the logits correlate at {correlation:.4f}, under {least}"
