"""Why a performance run that ended cleanly is not valid, and what to change."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.backlog import Drain, find_drain, queries_to_show_overload
from loadstone.analysis.early_stopping import queries_needed
from loadstone.analysis.tails import CAUTION, Tail, pool
from loadstone.sdk.units import duration_text, figure, rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.loadgen_logs import DetailLog
from loadstone.trial.records import Columns
from loadstone.trial.result import Reason, Result
from loadstone.trial.spec import SWEEP, Trial

_RETRY_SHARE, _FEWEST_RETRIES = 0.03, 3


@dataclass(frozen=True)
class Remedies:
    """Words the change that mends a run, for wherever the setting is really made."""

    scenario: str
    # For each config key that a user.conf sets, its line there.
    user_conf_lines: Mapping[str, str]

    def setting(self, key: str, value: float) -> str:
        timed = key in ("expected_latency", "latency_bound")
        if line := self.user_conf_lines.get(name := f"scenarios.{self.scenario}.{key}"):
            return f"the value at {line} to {1000 * value if timed else value:.12g}"
        return f"{name}: {duration_text(value) if timed else format(value, '.12g')}"

    def lower_rate(self, qps: float) -> str:
        in_user_conf = "scenarios.Server.qps" in self.user_conf_lines
        return self.setting("qps", round_down(qps)) + ("" if in_user_conf else " (or auto)")


def performance_reasons(
    trial: Trial, log: DetailLog, records: Columns, capacity: float | None, remedies: Remedies
) -> list[Reason]:
    if trial.scenario == "Server":
        reasons = list(_server(trial, log, records, capacity, remedies))
    else:
        reasons = list(_closed(trial, log, records, remedies))
    if not reasons and log.values.get("result_validity") != "VALID":
        message = f"LoadGen found the run invalid: {log.values.get('result_invalid_reason', 'its log has no verdict')}"
        reasons.append(Reason(code="loadgen_invalid", message=message, fix="See mlperf_log_summary.txt."))
    return reasons


def point_reasons(trial: Trial, p99_ms: float, records: Columns) -> Iterator[Reason]:
    """For a sweep's point. With a bound, its rate may be quoted, so it must also be long enough to vouch for it."""
    bound, qps, drain = trial.latency_bound, trial.qps or 0, find_drain(trial, records)
    if bound and p99_ms / 1000 >= bound:
        message = f"p99 latency was {rough_duration(p99_ms / 1000)}, not under {rough_duration(bound)}."
        yield Reason(code="latency_bound", message=message, fix="Add lower loads, or raise sweep.goodput_p99.")
    elif drain and drain.rate < qps:
        yield Reason(code="overloaded", message=_falling_behind(qps, drain), fix="Add lower loads.")
    elif drain and drain.least < qps:
        yield _too_short(f"A backlog stood, and the point is too short to show that {figure(qps)} a second clears it.")
    elif bound:
        latencies = figures.latencies(records) / 1e9
        tail = pool([Tail.of(qps, latencies, 99)], [1], 99)
        if (most := tail.fastest + tail.wait_at(CAUTION)) >= bound:
            yield _too_short(
                f"p99 latency was {rough_duration(p99_ms / 1000)}, but the point is too short to vouch for "
                f"{rough_duration(bound)}: over a long time it could be {rough_duration(most)}."
            )
        elif qps and (needed := queries_to_show_overload(latencies, qps)) > len(latencies):
            yield _too_short(f"It takes about {needed:,} requests to show whether the answers keep up with this rate.")


def _too_short(message: str) -> Reason:
    return Reason(code="too_short", message=message, fix="Raise sweep.duration or sweep.requests, or add lower loads.")


def is_past_knee(result: Result) -> bool:
    """Whether all that is wrong is that the answers were not seen to keep up. Its figures were truly measured."""
    codes = {reason.code for reason in result.reasons}
    return not result.errors and (codes == {"overloaded"} or (codes == {"too_short"} and result.scenario == SWEEP))


def retry_reasons(records: Columns) -> Iterator[Reason]:
    # One that failed again is already a reason.
    retried, count = int(np.count_nonzero(records["retries"][records["status"] == Status.OK])), len(records["status"])
    if retried >= _FEWEST_RETRIES and retried > _RETRY_SHARE * count:
        yield Reason(
            code="retries",
            message=f"{retried:,} of {count:,} requests were sent twice, because their connection closed with no "
            f"reply. Over {_RETRY_SHARE:.0%} is no race with an idle close: the server is dropping requests.",
            fix="See the server's log, and its limits on the requests or the age of a connection.",
        )


def round_down(value: float) -> float:
    """To two significant digits, for a value that someone will type."""
    return _two_digits(value, 0)


def round_up(value: float) -> float:
    return _two_digits(value, 1)


def _two_digits(value: float, extra: int) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{(math.floor(value / step + 1e-9) + extra) * step:.3g}")


def _closed(trial: Trial, log: DetailLog, records: Columns, remedies: Remedies) -> Iterator[Reason]:
    """Offline and the two stream scenarios, in which the system sets the pace."""
    seconds, queries = figures.duration(records) or 1e-9, log.values["result_query_count"]
    if not log.values["result_min_duration_met"]:
        if trial.scenario == "Offline":
            setting = remedies.setting("expected_qps", round_up(1.2 * len(records["status"]) / seconds))
        else:
            setting = remedies.setting("expected_latency", round_down(seconds / queries))
        yield Reason(
            code="too_short",
            message=f"The run lasted {rough_duration(seconds)}, but needs {rough_duration(trial.min_duration)}.",
            fix=f"Set {setting}.",
        )
    if trial.percentile and not log.values["early_stopping_met"]:
        needed = queries_needed(trial.percentile, 1)
        yield Reason(
            code="too_few_queries",
            message=f"{queries:,} queries ran, but a p{trial.percentile:g} estimate needs {needed:,}.",
            fix=f"Set {remedies.setting('min_queries', needed)}.",
        )


def _server(
    trial: Trial, log: DetailLog, records: Columns, capacity: float | None, remedies: Remedies
) -> Iterator[Reason]:
    assert trial.qps and trial.latency_bound and trial.percentile
    queries, slow = log.values["result_query_count"], log.values["result_overlatency_query_count"]
    waits = figures.latencies(records)
    name, bound = f"p{trial.percentile:g}", rough_duration(trial.latency_bound)
    sustained = min(len(waits) / (figures.duration(records) or 1e-9), trial.qps)
    lower_rate = remedies.lower_rate(min(sustained, capacity or math.inf) / 2)

    if not log.values["result_perf_constraints_met"]:
        logged = log.values.get(f"result_{trial.percentile:.2f}_percentile_latency_ns")
        measured = (logged or figures.percentile(np.sort(waits), trial.percentile)) / 1e9
        looser = remedies.setting("latency_bound", round_up(1.25 * max(measured, trial.latency_bound)))
        if figures.percentile(np.sort(records["compute"]), trial.percentile) / 1e9 > trial.latency_bound:
            fix = f"The model alone takes longer than the bound, so no rate helps. Set {looser}."
        elif capacity and trial.qps > capacity:
            fix = f"The rate is above the calibrated capacity of {figure(capacity)} a second. Set {lower_rate}."
        else:
            fix = f"Set {lower_rate}, or {looser}."
        yield Reason(
            code="latency_bound",
            message=f"At {figure(trial.qps)} queries a second, {name} latency was {rough_duration(measured)}, over the "
            f"bound of {bound}; {slow:,} of {queries:,} queries missed it.",
            fix=fix,
        )
    elif not log.values["early_stopping_met"]:
        needed = queries_needed(trial.percentile, slow)
        yield Reason(
            code="too_few_queries",
            message=f"{slow:,} of {queries:,} queries missed the bound of {bound}. With that many misses, "
            f"it takes {needed:,} queries to vouch for {name}.",
            fix=f"Set {remedies.setting('min_queries', 2 * needed if slow else needed)}"
            + (f", or {lower_rate}." if slow else "."),
        )
    if log.values["result_perf_constraints_met"] and (drain := find_drain(trial, records)) and drain.rate < trial.qps:
        yield Reason(
            code="overloaded",
            message=f"{_falling_behind(trial.qps, drain)} The bound held only because the run was short.",
            fix=f"Set {lower_rate}.",
        )


def _falling_behind(qps: float, drain: Drain) -> str:
    return (
        f"At {figure(qps)} a second a backlog stood, and answers came at only {figure(drain.rate)} a second, so the "
        "wait would grow for as long as this load lasted."
    )
