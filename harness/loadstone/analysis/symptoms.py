"""Warns of what a trial's records show of the system: stalls, limiters, slow nodes and the like."""

from collections.abc import Iterator

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.backlog import find_drain, queries_to_show_overload
from loadstone.sdk.units import figure, rough_duration
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns, answered_rows
from loadstone.trial.spec import Trial

# A stall is a silence of at least this long, this many service times, and this many usual gaps between answers.
_STALL_NS, _STALL_SERVICES, _STALL_GAPS = 100e6, 3, 20
_SLOW_NODE_RATIO, _WARMING_RATIO = 1.5, 1.25
_SHORTEST_COMPARED_NS = 500_000
_FEWEST_TO_COMPARE = 30
_LONG_ENDING = 0.15

LIMITER = (
    "The server refused requests with 429 or 503, as a rate limiter or a full queue does. That limit may lie "
    "below what the model can do."
)


def symptoms(trial: Trial, records: Columns, shapes: int) -> Iterator[str]:
    """Give each warning. `shapes` is how many different layouts the loaded samples have."""
    if (records["status"] == Status.OVERLOADED).any():
        yield LIMITER
    answered = answered_rows(records)
    if trial.mode != "performance" or not len(answered["status"]):
        return
    if trial.scenario.all_at_once and len(records["status"]) < trial.filling_samples:
        yield (
            f"Only {len(records['status']):,} samples ran, and it takes {trial.filling_samples:,} to fill every "
            "instance several times, so the throughput may read low. Set scenarios.Offline.min_queries: auto."
        )
    if trial.qps and not trial.scenario.all_at_once and not trial.stages:
        yield from _too_brief(trial, trial.qps, answered)
    if trial.generation and trial.qps and not trial.scenario.all_at_once:
        yield from _long_ending(answered)
    yield from _stalls(answered)
    yield from _still_warming(answered)
    yield from _unmerged(trial, answered, shapes)
    if isinstance(trial.target, DispatchSettings) and trial.target.balance == "round-robin":
        yield from _slow_node(trial, trial.target, answered)


def _too_brief(trial: Trial, qps: float, answered: Columns) -> Iterator[str]:
    needed = queries_to_show_overload(figures.latencies(answered) / 1e9, qps)
    if needed > len(answered["status"]) and not ((drain := find_drain(trial, answered)) and drain.rate < qps):
        yield (
            "The trial is so brief, for latencies this long or this varied, that an overload might not have shown. "
            f"Run {needed:,} queries or more before relying on this rate."
        )


def _long_ending(answered: Columns) -> Iterator[str]:
    last_begun, end = max(answered["first_token"].max(), answered["sent"].max()), answered["done"].max()
    if (share := 1 - last_begun / end) > _LONG_ENDING:
        yield (
            f"For the last {figure(100 * share)}% of the trial, replies were only finishing. Its rates of requests and "
            "tokens count that time, and so read low. A longer trial makes it matter less."
        )


def _stalls(answered: Columns) -> Iterator[str]:
    order = np.argsort(answered["done"])
    began, done = np.maximum(answered["issued"], answered["sent"])[order], answered["done"][order]
    # A silence counts from the last answer or, if nothing was out then, from the next request.
    oldest_out = np.minimum.accumulate(began[::-1])[::-1]
    silences = done[1:] - np.maximum(done[:-1], oldest_out[1:])
    if not len(silences):
        return
    services = answered["compute"] if answered["compute"].min() >= 0 else done - began
    least = max(_STALL_NS, _STALL_SERVICES * float(np.median(services)), _STALL_GAPS * float(silences.mean()))
    if len(stalls := silences[silences > least]):
        times = "once" if len(stalls) == 1 else f"{len(stalls):,} times"
        yield (
            f"Answers stalled {times}, for up to {rough_duration(stalls.max() / 1e9)} while requests were out. "
            "Look for pauses in the system or on this machine, or for a few very slow samples."
        )


def _still_warming(answered: Columns) -> Iterator[str]:
    """Compare each sample only with itself, in a batch of the same size, since samples differ in cost."""
    first = np.unique(answered["index"], return_index=True)[1]
    last = len(answered["index"]) - 1 - np.unique(answered["index"][::-1], return_index=True)[1]
    alike = (first != last) & (answered["batch"][first] == answered["batch"][last])
    early, late = answered["compute"][first[alike]], answered["compute"][last[alike]]
    if (
        len(early) >= _FEWEST_TO_COMPARE
        and late.min() >= _SHORTEST_COMPARED_NS
        and np.mean(early > _WARMING_RATIO * late) > 0.9
    ):
        yield (
            f"The same samples took {figure(np.median(early / late))} times as long at the start as at the end, so "
            "the system was still warming up, or filling a cache. Run for longer, or warm it up first."
        )


def _unmerged(trial: Trial, answered: Columns, shapes: int) -> Iterator[str]:
    target = trial.target
    engine = target.nodes[0].engine if isinstance(target, DispatchSettings) else target
    if shapes < 2 or engine is None or not engine.max_batch or answered["batch"].min() < 1:
        return
    merged = len(answered["batch"]) / float((answered["items"] / answered["batch"]).sum())
    possible = engine.max_batch / float(answered["items"].mean())
    # With a queue this long, the batches would have been at least twice as full.
    if merged < possible / 2 and answered["queue"].mean() > 2 * answered["compute"].mean():
        yield (
            f"A batch held {figure(merged)} samples on average, though engine.max_batch allows {figure(possible)}: "
            f"the samples have {shapes:,} different shapes, and only like ones can be merged. Pad them to one shape, "
            "or to a few, or set engine.pad."
        )


def _slow_node(trial: Trial, target: DispatchSettings, answered: Columns) -> Iterator[str]:
    """Name a node that holds the others back, as the slowest does when all get the same work."""
    # In Offline, a node's last answer tells how long its share took.
    times = answered["done"] if trial.scenario.all_at_once else figures.latencies(answered)
    typical = {
        node.name: float(own.max() if trial.scenario.all_at_once else own.mean())
        for number, node in enumerate(target.nodes)
        if len(own := times[answered["node"] == number]) >= _FEWEST_TO_COMPARE
    }
    if len(typical) < 2:
        return
    slowest = max(typical, key=lambda name: typical[name])
    ratio = typical.pop(slowest) / float(np.median(list(typical.values())))
    if ratio > _SLOW_NODE_RATIO:
        yield (
            f"The node {slowest} took {figure(ratio)} times as long as the others, and under round robin it holds "
            "them all back. Mend it, or set nodes.balance: least-outstanding."
        )
