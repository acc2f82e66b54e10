"""Estimates from a stream's times what a client cannot see: its prefill, and others' prefill within its decoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.trial.records import Columns

_FEWEST_STREAMS = 20
_LOOKS = 1000
# Standard errors by which other prompts must be seen to slow decoding.
_SIGNIFICANT = 4


@dataclass(frozen=True)
class OthersPrefill:
    """Holds the nanoseconds of each sample that went on other requests' prompts."""

    # Prompts that were read in one batch with its own, and so held up its first token.
    alongside: NDArray[Any]
    while_decoding: NDArray[Any]


def least_prefill(answered: Columns) -> NDArray[Any]:
    """Estimate each sample's time to its first token on an idle server, in nanoseconds. The rest of it was a wait.

    No prompt takes longer than a longer one did, nor longer than a shorter one did in proportion to their lengths.
    """
    waits = (answered["first_token"] - answered["sent"] - answered["queue"].clip(0)).clip(0).astype(float)
    distinct, groups = np.unique(_uncached(answered), return_inverse=True)
    fastest = np.full(len(distinct), np.inf)
    np.minimum.at(fastest, groups, waits)
    by_longer = np.minimum.accumulate(fastest[::-1])[::-1]
    by_shorter = np.minimum.accumulate(fastest / distinct) * distinct
    return np.asarray(np.minimum(by_longer, by_shorter)[groups])


def others_prefill(answered: Columns) -> OthersPrefill:
    times, prompts = np.zeros((2, len(answered["node"]))), _uncached(answered)
    for node in np.unique(answered["node"]):
        own = answered["node"] == node
        first, last = (answered[name][own] / 1e9 for name in ("first_token", "last_token"))
        if found := _others_on_one_node(first, last, answered["chunks"][own] - 1, prompts[own]):
            times[:, own] = found.alongside, found.while_decoding
    waits = answered["first_token"] - answered["sent"] - least_prefill(answered)
    return OthersPrefill(np.minimum(times[0], waits), times[1])


def streaming_share(first: NDArray[Any], last: NDArray[Any]) -> float:
    """Give how many of one node's streams ran, against the most that did, while requests were still to begin."""
    moments = np.linspace(first.min(), first.max(), _LOOKS)
    running = np.searchsorted(np.sort(first), moments, "right") - np.searchsorted(np.sort(last), moments, "right")
    return min(1.0, float(running.mean() / max(1, np.percentile(running, 90))))


def _others_on_one_node(
    first: NDArray[Any], last: NDArray[Any], steps: NDArray[Any], prompts: NDArray[Any]
) -> OthersPrefill | None:
    """Fit each decoding time to its own steps, the chunks that all streams got meanwhile, and the prompts then read.

    Both of the last two grow with the load, but the arrivals' bursts move them at different times.
    """
    times = last - first
    decoding = (steps > 0) & (times > 0)
    if decoding.sum() < _FEWEST_STREAMS:
        return None
    rates = steps[decoding] / times[decoding]
    # Chunks of one step come moments apart, and belong to the same side of a stream's first or last token.
    margin = 0.25 / np.percentile(rates, 95)
    order = np.argsort(first)
    read = np.append(0, np.cumsum(prompts[order], dtype=float))
    earlier, before, after = read[np.searchsorted(first[order], [first - margin, first + margin, last + margin])]

    moments, changes = np.append(first[decoding], last[decoding]), np.append(rates, -rates)
    order = np.argsort(moments)
    sent = np.append(0, np.cumsum(np.cumsum(changes[order])[:-1] * np.diff(moments[order])))
    company = np.interp(last, moments[order], sent) - np.interp(first, moments[order], sent)

    causes = np.column_stack([steps, company, after - before])[decoding]
    inverse = np.linalg.pinv(causes)
    costs = inverse @ times[decoding]
    error = np.std(times[decoding] - causes @ costs) * np.linalg.norm(inverse[2])
    if np.linalg.matrix_rank(causes) < len(costs) or costs[2] <= _SIGNIFICANT * error:
        return None
    alongside, while_decoding = costs[2] * (before - earlier - prompts), np.minimum(costs[2] * (after - before), times)
    return OthersPrefill(1e9 * alongside, 1e9 * while_decoding)


def _uncached(answered: Columns) -> NDArray[Any]:
    lengths = np.maximum(answered["tokens_in"], answered["asked_in"]) - answered["tokens_cached"].clip(0)
    return np.asarray(lengths.clip(1))
