"""Reads a language model's figures out of saved results and records, for reports and comparisons."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis.figures import due_times
from loadstone.config.bounds import BOUNDED_FIGURES, streamed_tokens
from loadstone.rules.scenarios import scenario_named
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Result


def streamed_times_ms(result: Result) -> dict[str, dict[str, float]]:
    """Give TTFT and TPOT, where known. With everything queued at once, TTFT says nothing of the model."""
    times = {}
    if result.ttft_ms and not scenario_named(result.scenario).all_at_once:
        times["ttft"] = result.ttft_ms
    if result.tpot_ms:
        times["tpot"] = result.tpot_ms
    return times


def tails_ms(step: Mapping[str, Any]) -> dict[str, float]:
    """Give each figure that a step of a search knows, at the bounded percentile."""
    return {figure: ms for figure in BOUNDED_FIGURES if (ms := step.get(f"{figure}_ms")) is not None}


def mean_lengths(result: Result) -> tuple[float | None, float | None]:
    """Give the tokens in an answered sample's prompt and in its output, on average."""
    if not result.tokens or not result.counts or not result.counts.ok:
        return None, None
    prompts, outputs, samples = result.tokens.input, result.tokens.output, result.counts.ok
    return None if prompts is None else prompts / samples, None if outputs is None else outputs / samples


def cached_percent(result: Result) -> float | None:
    tokens = result.tokens
    if not tokens or not tokens.input or tokens.cached is None:
        return None
    return 100 * tokens.cached / tokens.input


def known_times(figure: str, records: Columns) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Select the answered samples that have this figure, and give it for each of them in nanoseconds."""
    known = records["status"] == Status.OK
    if figure != "latency":
        known &= records["first_token"] != UNKNOWN
    if figure == "tpot":
        known &= streamed_tokens(records) > 1
    return known, BOUNDED_FIGURES[figure].measure(records, due_times(records))[known]


def written_by(moments: NDArray[Any], records: Columns, amounts: NDArray[Any]) -> NDArray[np.float64]:
    """Add up the answered samples' amounts as of each moment, taking each to grow evenly while its reply was written.

    Replies that were batched end together, so counting each at its end would show bursts where the flow was steady.
    """
    counted = (records["status"] == Status.OK) & (amounts != UNKNOWN)
    streamed = records["first_token"] != UNKNOWN
    starts = np.where(streamed, records["first_token"], np.maximum(records["sent"], records["issued"]))[counted]
    spans = np.maximum(1, records["done"][counted] - starts)
    amounts = amounts[counted]
    return np.array([(amounts * np.clip((moment - starts) / spans, 0, 1)).sum() for moment in moments])
