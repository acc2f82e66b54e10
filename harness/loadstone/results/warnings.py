"""Says so when a result measured the harness as well as the model."""

from collections.abc import Iterator, Mapping

from loadstone.config.units import figure
from loadstone.dispatch.settings import DispatchSettings
from loadstone.engine.sizing import EngineSettings
from loadstone.results import figures
from loadstone.results.records import Columns
from loadstone.trial import Trial

# Above this share of the time, the harness is part of what was measured.
_HARNESS_SHARE = 0.2


def harness_warnings(trial: Trial, breakdown: Mapping[str, float | None], records: Columns) -> Iterator[str]:
    parts = {name: part or 0 for name, part in breakdown.items()}
    if isinstance(trial.target, EngineSettings):
        share, subject = _local_share(trial.scenario, trial.target, parts, records)
    else:
        share, subject = _remote_share(trial.scenario, trial.target, parts, records)
    if share > _HARNESS_SHARE:
        yield f"{figure(100 * share)}% of {subject}."


def _local_share(
    scenario: str, engine: EngineSettings, parts: Mapping[str, float], records: Columns
) -> tuple[float, str]:
    if scenario == "Offline":
        idle = 1 - _busy_seconds(records, engine.instances) / (engine.instances * (figures.duration(records) or 1))
        return idle, "the instances' time was spent idle or in the harness, so the model alone is faster than this"
    # A lone query has nothing to queue behind, so its wait is the hand-over between threads.
    handover = parts["queue"] if scenario == "SingleStream" and not engine.max_wait else 0
    share = (parts["issue_lag"] + parts["feed"] + parts["reply"] + handover) / sum(parts.values())
    return share, "the mean latency was spent in the harness, so the model alone is faster than this"


def _remote_share(
    scenario: str, dispatch: DispatchSettings, parts: Mapping[str, float], records: Columns
) -> tuple[float, str]:
    if scenario != "Offline":
        share = (parts["issue_lag"] + parts["send_wait"]) / sum(parts.values())
        return share, (
            "the mean latency passed before the send: the client was busy, or nodes.max_in_flight was reached"
        )
    instances = [node.engine["instances"] for node in dispatch.nodes if node.engine]
    if len(instances) < len(dispatch.nodes):
        return 0, ""
    idle = 1 - _busy_seconds(records, max(instances)) / (sum(instances) * (figures.duration(records) or 1))
    return idle, "the instances' time was spent idle: the client, the network or the slowest node set this rate"


def _busy_seconds(records: Columns, instances: int) -> float:
    # A sample has its share of a merged batch, and keeps several instances busy when it is split.
    return float((records["compute"] * (records["items"] / records["batch"]).clip(max=instances)).sum()) / 1e9
