"""Applies MLPerf's early-stopping test: how many queries it takes to vouch for a percentile."""

import math
from bisect import bisect_left

import numpy as np

_DOUBT = 0.01


def queries_needed(percentile: float, slow: int) -> int:
    """Give the fewest queries among which `slow` may be over the bound."""
    miss = 1 - percentile / 100
    most = math.ceil((2 * slow + 20) / miss)
    return bisect_left(range(most), True, lo=slow + 1, key=lambda queries: _chance(slow, queries, miss) < _DOUBT)


def slow_allowed(percentile: float, queries: int) -> int:
    """Give the most queries that may be over the bound, or -1 if there are too few queries even for none."""
    miss = 1 - percentile / 100
    candidates = range(math.ceil(queries * miss) + 1)
    return bisect_left(candidates, True, key=lambda slow: _chance(slow, queries, miss) >= _DOUBT) - 1


def _chance(slow: int, queries: int, miss: float) -> float:
    """Give the binomial probability of at most `slow` misses."""
    counts = np.arange(1, min(slow, queries) + 1)
    steps = np.log((queries - counts + 1) / counts) + math.log(miss / (1 - miss))
    log_terms = queries * math.log1p(-miss) + np.concatenate([[0], np.cumsum(steps)])
    return float(np.exp(log_terms).sum())
