"""Describes what the worker's probes measure for a profile."""

from typing import TypedDict


class ReadingTimes(TypedDict):
    """Gives the nanoseconds that each sample takes before a trial starts its clock."""

    read: float
    preprocess: float


class PeakFlops(TypedDict):
    flops_per_s: float
    device: str
    precision: str


class StandaloneTimes(TypedDict):
    """Gives the times of batches of one size that ran with no load generator."""

    batch_size: int
    iterations: int
    loading_ms: float
    compute_ms: float
    total_ms: float
    loading_ms_per_iteration: float
    compute_ms_per_iteration: float
    total_ms_per_iteration: float
    items_per_s: float


class SurveyTimes(ReadingTimes):
    """Adds the other things that `profile` times outside its trials."""

    load_s: float
    peak: PeakFlops | None
