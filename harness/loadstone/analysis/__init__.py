"""Turns records into figures, limits, verdicts and comparisons, with no clock and no I/O."""
