"""Checks the times that servers report against the round trips that we saw."""

import numpy as np

from loadstone.sdk.units import figure
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.messages import ServerTotals
from loadstone.trial.records import Columns

# A server may round each of its two times up to a whole millisecond, and its clock may run a little fast.
_ROUNDING_NS, _CLOCK_RATIO = 2e6, 1.01


def drop_impossible_times(records: Columns) -> list[str]:
    """Forget all the times of a node that reported one longer than its round trip. Returns warnings."""
    reported, seen = records["queue"].clip(0) + records["compute"].clip(0), records["done"] - records["sent"]
    sent = (records["status"] == Status.OK) & (records["sent"] != UNKNOWN)
    impossible = sent & (reported > _CLOCK_RATIO * seen + _ROUNDING_NS)
    for node in np.unique(records["node"][sent]):
        own = sent & (records["node"] == node)
        # Rounding cannot explain an excess that every reply has.
        if reported[own].sum() > 1.5 * seen[own].sum():
            impossible |= own & (reported > seen)
    if not impossible.any():
        return []
    first = int(impossible.argmax())
    untrusted = np.isin(records["node"], records["node"][impossible])
    records["queue"][untrusted] = records["compute"][untrusted] = UNKNOWN
    return [
        f"The server's Server-Timing was ignored, because in {int(impossible.sum()):,} replies it is longer than the "
        f"round trip: {figure(reported[first] / 1e6)} ms against {figure(seen[first] / 1e6)} ms in the first. "
        "Its `dur` must be in milliseconds."
    ]


def mean_batch(records: Columns, totals: ServerTotals | None) -> float | None:
    """Give the mean size of the batches that the model ran, by the server's count or else by each sample's own."""
    if totals and totals.batches > 0 and totals.items > 0:
        return totals.items / totals.batches
    answered = records["status"] == Status.OK
    items, batches = records["items"][answered], records["batch"][answered]
    if not len(batches) or batches.min() < 1:
        return None
    return float(items.sum(dtype=np.int64) / (items / batches).sum())


def with_totals(records: Columns, totals: ServerTotals | None) -> tuple[Columns, list[str]]:
    """Give every sample the totals' means as its times, if they can be true. Returns the records and warnings."""
    answered = records["status"] == Status.OK
    if totals is None or totals.requests <= 0 or not answered.any():
        return records, []
    warnings, ours = [], int(answered.sum())
    if totals.requests > 1.1 * ours + 10:
        warnings.append(f"The server answered {totals.requests:,} requests meanwhile, and only {ours:,} were ours.")
    if totals.cache_hits > 0:
        warnings.append(
            f"{figure(100 * totals.cache_hits / totals.requests)}% of the requests were hits in the server's response "
            "cache, for which the model did not run. Turn the cache off, or send more distinct samples than it holds."
        )
    means = {"queue": totals.queue // totals.requests, "compute": totals.compute // totals.requests}
    reported, seen = sum(means.values()), float((records["done"] - records["sent"])[answered].mean())
    if min(means.values()) < 0 or reported > _CLOCK_RATIO * seen:
        warnings.append(
            f"The server's statistics were ignored, because they give a request {figure(reported / 1e6)} ms, and the "
            f"mean round trip was {figure(seen / 1e6)} ms."
        )
        return records, warnings
    return records | {name: np.broadcast_to(mean, len(answered)) for name, mean in means.items()}, warnings
