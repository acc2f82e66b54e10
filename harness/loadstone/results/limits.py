"""Names what set a result's limit, and warns when the harness was part of it."""

from collections.abc import Iterator, Mapping

import numpy as np

from loadstone.config.units import figure
from loadstone.dispatch.settings import DispatchSettings
from loadstone.engine.sizing import EngineSettings
from loadstone.results import figures
from loadstone.results.records import Columns
from loadstone.results.result import Limit
from loadstone.target import Status
from loadstone.trial import Trial

# Above this share of the time, the harness is part of what was measured.
_HARNESS_SHARE = 0.2
# The client's threads share the GIL, so one core is all that it can use.
_SATURATED_CORES = 0.9
_LATE_SHARE = 0.05
_PLACES = {"harness": "in the harness", "network": "on the network", "queue": "in a queue", "model": "in the model"}


def find_limit(trial: Trial, breakdown: Mapping[str, float | None], records: Columns, cores: float | None) -> Limit:
    """`cores` is the worker's use of the CPU."""
    if trial.scenario == "Offline":
        return _throughput_limit(trial, records, cores)
    parts = _latency_parts(trial, {name: part or 0 for name, part in breakdown.items()}, records, cores)
    total = sum(parts.values()) or 1
    by = max(parts, key=lambda name: parts[name])
    message = f"{figure(100 * parts[by] / total)}% of the mean latency of {figure(total)} ms was spent {_PLACES[by]}."
    if "network_and_node" in breakdown:
        message += " The server reports no times, so its fastest answers stand for the model and the network together."
    return Limit(
        by=by, message=message, shares={name: part / total for name, part in parts.items()}, harness_cores=cores
    )


def harness_warnings(trial: Trial, limit: Limit, records: Columns) -> Iterator[str]:
    if _saturated(trial, limit.harness_cores):
        yield (
            f"The harness ran out of CPU, using {limit.harness_cores:.2f} of the one core that a worker has. "
            "The system may be faster than this; `sweep --workers` can drive more."
        )
    elif (share := limit.shares.get("harness", 0)) > _HARNESS_SHARE:
        whole = "the instances' time was spent idle or" if trial.scenario == "Offline" else "the mean latency was spent"
        yield f"{figure(100 * share)}% of {whole} in the harness, so the model alone is faster than this."
    elif trial.scenario == "Offline" and limit.by == "network":
        yield limit.message
    if trial.pacing and trial.qps and (growth := figures.falling_behind(records, trial.qps)):
        yield growth
    if trial.pacing and (late := figures.late_share(records, "issued") or 0) > _LATE_SHARE:
        yield f"The harness issued {figure(100 * late)}% of the requests over 1 ms late. That counts in their latency."
    if trial.scenario != "Offline" and isinstance(trial.target, DispatchSettings):
        answered = records["status"] == Status.OK
        held = (records["sent"] - records["issued"])[answered].mean() / figures.latencies(records).mean()
        if held > _HARNESS_SHARE:
            yield (
                f"{figure(100 * held)}% of the mean latency passed before the send: the client was busy, or "
                "nodes.max_in_flight was reached."
            )


def _saturated(trial: Trial, cores: float | None) -> bool:
    # A local model's CPU time is the worker's too, and a busy wait takes a core on purpose.
    apart = isinstance(trial.target, DispatchSettings) and not (trial.pacing and trial.pacing.busy_wait)
    return apart and (cores or 0) > _SATURATED_CORES


def _throughput_limit(trial: Trial, records: Columns, cores: float | None) -> Limit:
    target = trial.target
    engines = [target.shown()] if isinstance(target, EngineSettings) else [node.engine for node in target.nodes]
    counts = [int(str(engine["instances"])) for engine in engines if engine]
    if _saturated(trial, cores):
        return Limit(by="harness", message=f"The client used {cores:.2f} of its one core.", harness_cores=cores)
    if len(counts) < len(engines) or (records["compute"] < 0).all():
        message = "The client had CPU to spare, so the server set the rate."
        return Limit(by="model", message=message, harness_cores=cores)
    # A sample has its share of a merged batch, and keeps several instances busy when it is split.
    seconds = (records["compute"] + records["feed"].clip(0)) * (records["items"] / records["batch"]).clip(
        max=max(counts)
    )
    busy = min(
        1.0, float(seconds[records["compute"] >= 0].sum()) / 1e9 / (sum(counts) * (figures.duration(records) or 1))
    )
    rest = "harness" if isinstance(target, EngineSettings) else "network"
    by = "model" if busy > 1 - _HARNESS_SHARE or (rest == "harness" and busy > 0.5) else rest
    message = f"The model's instances were busy for {figure(100 * busy)}% of the time"
    message += ": the client, the network or the slowest node set this rate." if by == "network" else "."
    return Limit(by=by, message=message, shares={"model": busy, rest: 1 - busy}, harness_cores=cores)


def _latency_parts(trial: Trial, parts: dict[str, float], records: Columns, cores: float | None) -> dict[str, float]:
    grouped = {
        "harness": parts["issue_lag"] + parts.get("reply", 0),
        "network": parts.get("network", 0),
        "queue": parts["queue"],
        "model": parts["compute"] + parts.get("feed", 0),
    }
    # Unless the client is busy, a request is held back because the server has not answered earlier ones.
    grouped["harness" if _saturated(trial, cores) else "queue"] += parts.get("send_wait", 0)
    if trial.scenario == "SingleStream" and isinstance(trial.target, EngineSettings) and not trial.target.max_wait:
        # A lone query has nothing to queue behind, so its wait is the hand-over between threads.
        grouped["harness"], grouped["queue"] = grouped["harness"] + grouped["queue"], 0
    if unsplit := parts.get("network_and_node"):
        trips = (records["done"] - records["sent"])[records["status"] == Status.OK] / 1e6
        fastest = unsplit if trial.scenario == "SingleStream" else min(unsplit, float(np.quantile(trips, 0.05)))
        grouped["model"] += fastest
        grouped["harness" if _saturated(trial, cores) else "queue"] += unsplit - fastest
    return grouped
