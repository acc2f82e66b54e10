"""Works out figures from a trial's records and from LoadGen's log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.rules.scenarios import MULTI_STREAM, OFFLINE, SERVER, SINGLE_STREAM
from loadstone.trial.dispatch_settings import NodeSettings
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.loadgen_logs import DetailLog
from loadstone.trial.loadgen_settings import times_tokens
from loadstone.trial.records import Columns
from loadstone.trial.result import Counts, Items, NodeResult, Score, SizeBand
from loadstone.trial.spec import Trial

PERCENTILES = (50, 90, 95, 99, 99.9)
_SIZE_BANDS = 5
# Each scenario's score in LoadGen's log, and what to divide it by.
SCORE_KEYS = {
    OFFLINE.name: ("result_samples_per_second", 1),
    SERVER.name: ("result_completed_samples_per_sec", 1),
    SINGLE_STREAM.name: ("early_stopping_latency_ss", 10**6),
    MULTI_STREAM.name: ("early_stopping_latency_ms", 10**6),
}
_TOKEN_RATE_KEYS = {OFFLINE: "result_tokens_per_second", SERVER: "result_completed_tokens_per_second"}


def counts(records: Columns) -> Counts:
    ok = int(np.count_nonzero(records["status"] == Status.OK))
    return Counts(issued=len(records["status"]), ok=ok, failed=len(records["status"]) - ok)


def errors(records: Columns) -> dict[str, int]:
    tally = np.bincount(records["status"])
    return {Status(status).cause: int(count) for status, count in enumerate(tally) if count and status != Status.OK}


def duration(records: Columns) -> float | None:
    last = int(records["done"].max(initial=0))
    return last / 1e9 if last else None


def due_times(records: Columns) -> NDArray[Any]:
    """Give the time from which each sample's latency counts. LoadGen does not say when a query was due."""
    return records["scheduled" if _paced(records) else "issued"]


def latencies(records: Columns, *, per_query: bool = False) -> NDArray[Any]:
    """Give the nanoseconds that each answered sample, or wholly answered query, took, in the order of issue."""
    answered, waits = records["status"] == Status.OK, records["done"] - due_times(records)
    if per_query and len(waits):
        starts = np.flatnonzero(np.diff(records["query"], prepend=-1))
        answered, waits = np.logical_and.reduceat(answered, starts), np.maximum.reduceat(waits, starts)
    return np.asarray(waits[answered])


def percentile(ordered: NDArray[Any], percent: float) -> float:
    """Pick an observed value, as LoadGen does, and never an interpolated one."""
    return float(ordered[min(len(ordered) - 1, int(len(ordered) * (percent / 100)))])


def latency_ms(nanoseconds: NDArray[Any]) -> dict[str, float] | None:
    if not len(nanoseconds):
        return None
    ordered = np.sort(nanoseconds) / 1e6
    tail = {f"p{percent}": percentile(ordered, percent) for percent in PERCENTILES}
    return {"mean": float(ordered.mean()), **tail, "max": float(ordered[-1])}


def loadgen_latency_ms(log: DetailLog, *, per_query: bool) -> dict[str, float]:
    scope, tail_scope = ("query_", "per_query_") if per_query else ("", "")
    keys = {
        "mean": f"result_mean_{scope}latency_ns",
        **{f"p{percent}": f"result_{percent:.2f}_percentile_{tail_scope}latency_ns" for percent in PERCENTILES},
        "max": f"result_max_{scope}latency_ns",
    }
    return {name: log.values[key] / 1e6 for name, key in keys.items()}


def loadgen_ttft_ms(log: DetailLog) -> dict[str, float]:
    names = {"mean": "mean", **{f"p{percent}": f"{percent:.2f}_percentile" for percent in PERCENTILES}, "max": "max"}
    return {name: log.values[f"result_first_token_{logged}_latency_ns"] / 1e6 for name, logged in names.items()}


def loadgen_score(trial: Trial, log: DetailLog) -> Score | None:
    if trial.counts_tokens:
        return Score(name="output tokens", value=log.number(_TOKEN_RATE_KEYS[OFFLINE]), unit="tokens/s")
    if trial.generation and times_tokens(trial) and (score := _token_score(trial, log)):
        return score
    key, scale = SCORE_KEYS[trial.scenario.name]
    # With too few queries for an estimate, LoadGen logs zero.
    if not log.values.get(key):
        return None
    value = log.values[key] / scale
    if trial.scenario.closed_loop:
        return Score(name=f"p{trial.percentile or 0:g} latency, early-stopping estimate", value=value, unit="ms")
    return Score(name="throughput" if trial.scenario.all_at_once else "completed rate", value=value, unit="samples/s")


def _token_score(trial: Trial, log: DetailLog) -> Score | None:
    """Give the score where it differs because LoadGen timed tokens."""
    if trial.scenario == SINGLE_STREAM:
        # LoadGen's estimate is then of the first token's time, so MLPerf takes the plain percentile.
        nanoseconds = log.number(f"result_{trial.percentile:.2f}_percentile_latency_ns")
        return Score(name=f"p{trial.percentile:g} latency", value=nanoseconds / 1e6, unit="ms") if nanoseconds else None
    if trial.generation and trial.generation.under_rules and (key := _TOKEN_RATE_KEYS.get(trial.scenario)):
        return Score(name="output tokens", value=log.number(key), unit="tokens/s")
    return None


def breakdown_ms(records: Columns, log: DetailLog | None) -> dict[str, float | None] | None:
    """Say where an answered sample's time went, on average. The known parts add up to its mean latency."""
    answered = records["status"] == Status.OK
    if not answered.any():
        return None

    def mean(column: str) -> float | None:
        values = records[column][answered]
        return None if (values == UNKNOWN).any() else float(values.mean()) / 1e6

    total = (mean("done") or 0) - (mean("issued") or 0)
    lag = max(0.0, log.values["result_mean_latency_ns"] / 1e6 - total) if log else None
    if _paced(records):
        lag = (mean("issued") or 0) - (mean("scheduled") or 0)
    queue, feed, compute, sent = map(mean, ("queue", "feed", "compute", "sent"))
    if sent is None:
        parts = {"queue": queue, "feed": feed, "compute": compute}
        rest = "reply"
    else:
        parts = {"send_wait": sent - (mean("issued") or 0), "network": None, "queue": queue, "compute": compute}
        # Unless the node reports its own times, the network's share cannot be told from the node's.
        rest = "network" if queue is not None and compute is not None else "network_and_node"
    return {"issue_lag": lag, **parts, rest: max(0.0, total - sum(part or 0 for part in parts.values()))}


def sent_rate(records: Columns) -> float | None:
    times = _send_times(records)
    return (len(times) - 1) * 1e9 / span if len(times) and (span := int(np.ptp(times))) else None


def late_share(records: Columns) -> float | None:
    """Give the share of the requests that left over a millisecond after they were due."""
    left = _left(records)
    return float((_send_times(records) - records["scheduled"][left] > 1e6).mean()) if left.any() else None


def _send_times(records: Columns) -> NDArray[Any]:
    """Give the time at which each request left. In process nothing is sent, and the time of issue stands in."""
    return np.asarray(np.maximum(records["sent"], records["issued"])[_left(records)])


def _left(records: Columns) -> NDArray[Any]:
    """Select all but the requests that failed before they could be sent to their node."""
    return np.asarray((records["sent"] != UNKNOWN) | (records["node"] == UNKNOWN))


def _paced(records: Columns) -> bool:
    return bool((records["scheduled"][:1] != UNKNOWN).any())


def items(records: Columns, offload_above: int | None) -> Items | None:
    sizes, waits = records["items"][records["status"] == Status.OK], latencies(records)
    if sizes.max(initial=1) == 1:
        return None
    # Bands of about equally many samples.
    starts = np.unique(np.quantile(sizes, np.arange(_SIZE_BANDS) / _SIZE_BANDS, method="lower"))
    bands = np.searchsorted(starts, sizes, "right") - 1
    total = int(sizes.sum(dtype=np.int64))
    return Items(
        total=total,
        per_second=total / (duration(records) or 1e-9),
        offloaded_samples=None if offload_above is None else int((sizes > offload_above).sum()),
        by_size=[
            SizeBand(least=least, most=sizes[own].max(), samples=own.sum(), latency_ms=latency_ms(waits[own]))
            for least, own in ((least, bands == band) for band, least in enumerate(starts))
        ],
    )


def audio_rate(records: Columns, seconds: Sequence[float], throughput: float | None) -> float | None:
    """Give the seconds of sound that were answered each second. `seconds` has each sample's length."""
    if not (seconds and throughput):
        return None
    return throughput * float(np.asarray(seconds)[records["index"][records["status"] == Status.OK]].mean())


def per_node(records: Columns, nodes: Sequence[NodeSettings]) -> list[NodeResult]:
    results = []
    for number, node in enumerate(nodes):
        chosen = records["node"] == number
        own = {name: column[chosen] for name, column in records.items()}
        tally = counts(own)
        results.append(
            NodeResult(
                name=node.name,
                url=node.url,
                ok=tally.ok,
                failed=tally.failed,
                retries=int(own["retries"].sum()),
                errors=errors(own),
                latency_ms=latency_ms(latencies(own)),
                breakdown_ms=breakdown_ms(own, None),
            )
        )
    return results
