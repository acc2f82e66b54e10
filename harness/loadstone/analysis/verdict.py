"""Weighs all that is known about a trial into one result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from loadstone.analysis import figures
from loadstone.analysis.bounds import bound_settings, bounds_text, broken_bounds, shares_of_limit
from loadstone.analysis.conditions import Remedies, performance_reasons, point_reasons, retry_reasons
from loadstone.analysis.cost import cost_per_million
from loadstone.analysis.drift import drift_warnings, find_drift, without_own_records
from loadstone.analysis.energy import joules_per_sample, joules_per_token, telemetry_warnings
from loadstone.analysis.limits import LimitFinder
from loadstone.analysis.server_times import mean_batch, with_totals
from loadstone.analysis.stages import recovery_seconds, stage_reasons, stage_results
from loadstone.analysis.symptoms import symptoms
from loadstone.analysis.tokens import TokenFigures
from loadstone.sdk.metric import Direction
from loadstone.toolkit.cache import fingerprint
from loadstone.trial.chunk_gaps import ChunkGaps
from loadstone.trial.dispatch_settings import DispatchSettings, NodeSettings
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.loadgen_logs import DetailLog
from loadstone.trial.loadgen_settings import settings_to_be_logged, times_tokens
from loadstone.trial.messages import ServerTotals
from loadstone.trial.records import Columns
from loadstone.trial.result import (
    ManagedServer,
    Reason,
    Result,
    Score,
    ServerMetrics,
    Telemetry,
    TrialStatus,
    WorkerClock,
)
from loadstone.trial.spec import Trial

_TRACED = "This run was traced, which slows it, so it cannot be submitted."
_OUR_GUESS = (
    "Loadstone guessed these inputs, so the fault may be its own. Set dataset.inputs.NAME.shape or "
    "dataset.inputs.NAME.values to what the model expects, or give real inputs in dataset.path."
)
_FIXES = {
    Status.MODEL_ERROR: "Mend the model, or the input that it fails on.",
    Status.BAD_REPLY: "Check that the model gives the outputs that the data set reads; bind.outputs renames them.",
    Status.TIMEOUT: "If the node is only slow, raise nodes.timeout or lower nodes.max_in_flight.",
    Status.CONNECTION: "Check that the node is still running, and see its log.",
    Status.HTTP_ERROR: "See the node's log.",
    Status.OVERLOADED: "Lower nodes.max_in_flight, or raise the server's queue limit.",
    Status.BAD_REQUEST: "Mend that sample, or choose a model and a protocol that can take it.",
}
_GENERATION_FIXES = {
    Status.BAD_REPLY: "See the server's log, and any proxy's. A very short reply may also hold no whole character.",
    Status.TIMEOUT: "If the server is only slow to start a reply, or does not stream, raise nodes.timeout.",
}


@dataclass(frozen=True)
class Expectations:
    """Holds what the procedure knew before the trial."""

    # Why a trial that is not a result was run, such as "calibration".
    purpose: str | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # Calibrated samples a second.
    capacity: float | None = None
    # Saved with the trial's own settings.
    settings: Mapping[str, object] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    better: Mapping[str, Direction] = field(default_factory=dict)
    # For each config key that a user.conf sets, its line there.
    user_conf_lines: Mapping[str, str] = field(default_factory=dict)
    # How many different layouts the loaded samples have.
    shapes: int = 1
    guessed_inputs: bool = False
    # For sound: each sample's length.
    audio_seconds: tuple[float, ...] = ()
    # Of one node.
    cost_per_hour: float | None = None


@dataclass
class Evidence:
    trial: Trial
    expectations: Expectations
    fingerprints: Mapping[str, str | None]
    status: TrialStatus = "complete"
    stopped_by: Reason | None = None
    failures: list[Fault] = field(default_factory=list)
    log: DetailLog | None = None
    accuracy: dict[str, float] | None = None
    warnings: list[str] = field(default_factory=list)
    worker_cores: float | None = None
    workers: list[WorkerClock] = field(default_factory=list)
    managed_server: ManagedServer | None = None
    server_metrics: list[ServerMetrics] = field(default_factory=list)
    telemetry: list[Telemetry] = field(default_factory=list)
    server_totals: ServerTotals | None = None
    chunk_gaps: ChunkGaps | None = None


def judge(evidence: Evidence, records: Columns) -> Result:
    trial, expectations = evidence.trial, evidence.expectations
    counts, duration = figures.counts(records), figures.duration(records)
    clean = evidence.status == "complete" and not counts.failed
    # LoadGen counts a failed sample as an answered one, so its figures hold only when there is none.
    timed_log = evidence.log if clean and trial.mode == "performance" else None
    per_query = trial.scenario.grouped

    reasons = _stop_reasons(evidence, records)
    reasons += _failure_reasons(evidence, records)
    reasons += retry_reasons(records)
    if timed_log:
        remedies = Remedies(trial.scenario, expectations.user_conf_lines)
        reasons += performance_reasons(trial, timed_log, records, expectations.capacity, remedies)
    if evidence.log:
        reasons += _log_reasons(trial, evidence.log)
    if evidence.accuracy:
        reasons += accuracy_reasons(evidence.accuracy, expectations.floors, expectations.better)
        reasons += range_reasons(evidence.accuracy, expectations.ranges)

    tokens = TokenFigures(records, trial.generation) if trial.generation and "first_token" in records else None
    gaps = evidence.chunk_gaps.milliseconds(figures.PERCENTILES) if evidence.chunk_gaps else None
    unmeasured = list(_unmeasured_bound_reasons(trial, tokens)) if tokens and counts.ok else []
    reasons += unmeasured

    split, server_warnings = with_totals(records, evidence.server_totals)
    breakdown = figures.breakdown_ms(split, timed_log)
    latency: dict[str, float] | None
    source: Literal["loadgen", "records"]
    if timed_log:
        latency, source = figures.loadgen_latency_ms(timed_log, per_query=per_query), "loadgen"
    else:
        latency, source = figures.latency_ms(figures.latencies(records, per_query=per_query)), "records"
    finder = None
    if breakdown and trial.mode == "performance":
        broken = broken_bounds(trial.bounds, records, [reason.code for reason in reasons])
        finder = LimitFinder(trial, split, breakdown, evidence.worker_cores, broken)
    # A schedule of n requests spans only n - 1 gaps, which would flatter a short point.
    scheduled = counts.issued / trial.qps if trial.pacing and trial.qps and evidence.status == "complete" else 0
    throughput = counts.ok / max(duration, scheduled) if duration else None
    score = figures.loadgen_score(trial, timed_log) if timed_log else None
    stages = stage_results(trial, records) if trial.stages else []
    recovery = recovery_seconds(trial, records, stages) if stages and evidence.status == "complete" else None
    if trial.pacing and clean and throughput and latency:
        score = Score(name="answered rate", value=throughput, unit="samples/s")
        reasons += stage_reasons(trial, records, stages, recovery) if stages else point_reasons(trial, records)
    late = figures.late_share(records) if trial.pacing and trial.qps else None
    warnings = [*expectations.warnings, *evidence.warnings, *server_warnings]
    warnings += symptoms(trial, records, expectations.shapes)
    warnings += telemetry_warnings(evidence.telemetry)
    telemetry = [each if _nodes(trial) else without_own_records(each, records) for each in evidence.telemetry]
    drift = find_drift(trial, records, telemetry)
    # Under an overload, it is only the backlog that grows.
    if drift and not any(reason.code == "overloaded" for reason in reasons):
        warnings += drift_warnings(drift)
    if trial.trace != "none" and not trial.pacing:
        warnings.append(_TRACED)
    if finder and (timed_log or trial.pacing):
        warnings += finder.warnings()
    ttft = tpot = None
    if tokens:
        ttft, tpot = figures.latency_ms(tokens.ttft()), figures.latency_ms(tokens.tpot())
        if timed_log and times_tokens(trial) and not trial.scenario.all_at_once:
            ttft = figures.loadgen_ttft_ms(timed_log)
        warnings += tokens.warnings(evidence.server_metrics)
    goodput = None
    if throughput and trial.bounds and trial.mode == "performance" and not unmeasured:
        # Only LoadGen's records lack the time from a query's due time to its issue.
        lag_ms = breakdown["issue_lag"] if breakdown and timed_log else None
        goodput = throughput * float((shares_of_limit(trial.bounds, records, (lag_ms or 0) / 1000) <= 1).mean())
    totals = tokens.totals(counts.ok / throughput) if tokens and throughput else None
    cost = None
    if expectations.cost_per_hour and throughput and clean and trial.mode == "performance":
        tokens_each = totals.output / counts.ok if totals and totals.output else None
        cost = cost_per_million(expectations.cost_per_hour * max(1, len(_nodes(trial))), throughput, tokens_each)
    every_node_read = len(evidence.telemetry) >= len(_nodes(trial))
    settings = trial_settings(trial)
    return Result(
        scenario=trial.scenario.name,
        mode=trial.mode,
        purpose=expectations.purpose,
        status=evidence.status,
        valid=clean and not reasons,
        reasons=reasons,
        warnings=warnings,
        settings={**settings, **expectations.settings},
        fingerprints={**evidence.fingerprints, "settings": fingerprint(settings)},
        score=score,
        counts=counts,
        errors=figures.errors(records),
        duration_s=duration,
        throughput=throughput,
        audio_seconds_per_second=figures.audio_rate(records, expectations.audio_seconds, throughput),
        requested_qps=trial.qps if trial.pacing else None,
        sent_qps=figures.sent_rate(records) if trial.pacing else None,
        late_percent=None if late is None else 100 * late,
        limit=finder.limit if finder else None,
        workers=evidence.workers,
        managed_server=evidence.managed_server,
        server_metrics=evidence.server_metrics,
        telemetry=telemetry,
        gpu_joules_per_sample=joules_per_sample(evidence.telemetry, counts.ok) if every_node_read else None,
        latency_ms=latency,
        latency_source=source if latency else None,
        ttft_ms=ttft,
        tpot_ms=tpot,
        chunk_gap_ms=gaps,
        tokens=totals,
        gpu_joules_per_token=joules_per_token(evidence.telemetry, totals) if every_node_read else None,
        goodput=goodput,
        cost_per_million=cost,
        stages=stages,
        recovery_s=recovery,
        drift=drift,
        breakdown_ms=breakdown,
        items=figures.items(records, _offload_above(trial)),
        mean_batch=mean_batch(records, evidence.server_totals),
        accuracy=evidence.accuracy,
        accuracy_better=dict(expectations.better) if evidence.accuracy else {},
        nodes=figures.per_node(split if len(_nodes(trial)) == 1 else records, _nodes(trial)),
    )


def unfinished_result(trial: Trial, purpose: str | None = None) -> Result:
    reason = Reason(
        code="unfinished",
        message="The trial is still running, or Loadstone was killed before it could record the end.",
        fix="Run it again to the end.",
    )
    return Result(
        scenario=trial.scenario.name,
        mode=trial.mode,
        purpose=purpose,
        status="crashed",
        valid=False,
        reasons=[reason],
        settings=trial_settings(trial),
    )


def _nodes(trial: Trial) -> tuple[NodeSettings, ...]:
    return trial.target.nodes if isinstance(trial.target, DispatchSettings) else ()


def _offload_above(trial: Trial) -> int | None:
    target = trial.target
    engines = [node.engine for node in target.nodes] if isinstance(target, DispatchSettings) else [target]
    thresholds = {engine.offload_above if engine else None for engine in engines}
    return thresholds.pop() if len(thresholds) == 1 else None


def trial_settings(trial: Trial) -> dict[str, object]:
    shared: dict[str, object] = {
        **bound_settings(trial.bounds),
        "percentile": trial.percentile,
        "total_samples": trial.total_samples,
        "performance_samples": trial.performance_samples,
        "dispatch" if _nodes(trial) else "engine": trial.target.shown(),
    }
    if trial.trace != "none":
        shared["traced"] = trial.trace
    if trial.pacing:
        return {"qps": trial.qps, **trial.pacing.shown(), **shared}
    return {
        "min_duration_s": trial.min_duration,
        "min_queries": trial.min_queries,
        "qps" if trial.scenario.chosen_load else "expected_qps": trial.qps,
        "expected_latency_ms": trial.expected_latency * 1000 if trial.expected_latency else None,
        "samples_per_query": None if trial.scenario.all_at_once else trial.samples_per_query,
        "seeds": asdict(trial.seeds),
        **shared,
    }


def _stop_reasons(evidence: Evidence, records: Columns) -> list[Reason]:
    reason, bounds = evidence.stopped_by, evidence.trial.bounds
    if reason is None:
        return []
    # Whoever cut the trial short did not know which of several bounds it was missing.
    if (
        len(bounds) > 1
        and reason.code in [bound.key for bound in bounds]
        and (broken := broken_bounds(bounds, records))
    ):
        message = f"{reason.message} It broke {bounds_text(broken)}."
        keys = " and ".join(f"scenarios.{evidence.trial.scenario}.{bound.key}" for bound in broken)
        return [Reason(code=broken[0].key, message=message, fix=f"Lower the rate, or raise {keys}.")]
    return [reason]


def _failure_reasons(evidence: Evidence, records: Columns) -> Iterator[Reason]:
    fixes = _FIXES | _GENERATION_FIXES if evidence.trial.generation else _FIXES
    for failure in evidence.failures:
        count = int(((records["status"] == failure.status) & (records["node"] == failure.node)).sum())
        where = "" if failure.node == UNKNOWN else _on_node(_nodes(evidence.trial)[failure.node])
        may_be_ours = failure.status is Status.MODEL_ERROR and evidence.expectations.guessed_inputs
        yield Reason(
            code="failed_samples",
            message=f"{count:,} of {len(records['status']):,} samples failed{where} ({failure.status.cause}), "
            f"and a valid run has none. The first: {failure.message.rstrip('.')}.",
            fix=_OUR_GUESS if may_be_ours else fixes[failure.status],
        )


def _unmeasured_bound_reasons(trial: Trial, tokens: TokenFigures) -> Iterator[Reason]:
    bounded = trial.mode == "performance" and any(bound.figure == "tpot" for bound in trial.bounds)
    if bounded and (why := tokens.why_no_tpot()):
        yield Reason(code="tpot_unknown", message="There is a bound on TPOT, which could not be measured.", fix=why)


def _on_node(node: NodeSettings) -> str:
    return f" on node {node.name}" if node.name == node.url else f" on node {node.name} at {node.url}"


def _log_reasons(trial: Trial, log: DetailLog) -> Iterator[Reason]:
    for error in dict.fromkeys(log.errors):
        # Running out of queries also makes the run too short, which is reported with its fix.
        if "Ran out of generated queries" not in error or log.values.get("result_min_duration_met"):
            yield Reason(
                code="loadgen_error",
                message=f"LoadGen logged an error: {error}",
                fix="See mlperf_log_detail.txt for the context, and run again.",
            )
    for key, requested in settings_to_be_logged(trial).items():
        effective = log.values.get(f"effective_{key}")
        # The log keeps six digits of a float.
        near = isinstance(requested, float) and effective is not None and abs(effective / requested - 1) < 1e-4
        if effective != requested and not near:
            yield Reason(
                code="settings_differ",
                message=f"LoadGen ran with {key} = {effective}, but {requested} was requested.",
                fix="Reinstall mlcommons-loadgen at the version in constraints.txt, and run again.",
            )


def range_reasons(accuracy: Mapping[str, float], ranges: Mapping[str, tuple[float, float]]) -> Iterator[Reason]:
    for metric, (least, most) in ranges.items():
        if not least <= (value := accuracy.get(metric, math.nan)) <= most:
            yield Reason(
                code="accuracy_range",
                message=f"{metric} is {value:.8g}, and the closed division needs {least:.8g} to {most:.8g}.",
                fix="Use the reference's prompt and limit on tokens, or set rules.division: open.",
            )


def accuracy_reasons(
    accuracy: Mapping[str, float], floors: Mapping[str, float], better: Mapping[str, Direction]
) -> Iterator[Reason]:
    if accuracy["coverage"] < 100:
        yield Reason(
            code="coverage",
            message=f"The accuracy log covers {accuracy['coverage']:.5g}% of the samples, and must cover all.",
            fix="See mlperf_log_detail.txt for why, and run again.",
        )
    # Any disagreement with a plain pass is a fault, unless the user allows some.
    if "agreement" in accuracy:
        floors = {"agreement": 100, **floors}
    for metric, floor in floors.items():
        if metric not in accuracy:
            message = f"{metric} has a floor, but these answers could not be scored by it."
            yield Reason(code="accuracy_floor", message=message, fix=f"See the warnings, or remove accuracy.{metric}.")
        # Both comparisons are written so that a NaN score fails.
        elif better.get(metric) == "lower":
            if not (value := accuracy[metric]) <= floor:
                yield Reason(
                    code="accuracy_floor",
                    message=f"{metric} is {value:.5g}. Lower is better, and it may be at most {floor:.7g}.",
                    fix=f"Use a more accurate model or precision, or raise accuracy.{metric} to over {value:.5g}.",
                )
        elif not (value := accuracy[metric]) >= floor:
            yield Reason(
                code="accuracy_floor",
                message=f"{metric} is {value:.5g}, under the floor of {floor:.7g}.",
                fix=f"Use a more accurate model or precision, or lower accuracy.{metric} to under {value:.5g}."
                if value > floor / 2
                else "A score this low points to a mismatch: check the model, its tokenizer or labels, and `bind`.",
            )
