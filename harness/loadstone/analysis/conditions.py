"""Finds why a performance run that ended cleanly is not valid, and what to change."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.backlog import Drain, find_drain, queries_to_show_overload
from loadstone.analysis.bounds import count_misses, judged_by_us, limits_text, measured, misses_unloaded, tail_of
from loadstone.analysis.early_stopping import queries_needed
from loadstone.analysis.tails import CAUTION, pool
from loadstone.config.bounds import BOUNDED_FIGURES, on_tokens
from loadstone.rules.scenarios import Scenario, scenario_named
from loadstone.sdk.bound import Bound
from loadstone.sdk.units import duration_text, figure, rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.loadgen_logs import DetailLog
from loadstone.trial.records import Columns
from loadstone.trial.result import Reason, Result
from loadstone.trial.spec import Trial

_RETRY_SHARE, _FEWEST_RETRIES = 0.03, 3


@dataclass(frozen=True)
class Remedies:
    """Words the change that mends a run, for wherever the setting is really made."""

    scenario: Scenario
    # For each config key that a user.conf sets, its line there.
    user_conf_lines: Mapping[str, str]

    def setting(self, key: str, value: float) -> str:
        timed = key == "expected_latency" or key.endswith("_bound")
        if line := self.user_conf_lines.get(name := f"scenarios.{self.scenario}.{key}"):
            return f"the value at {line} to {1000 * value if timed else value:.12g}"
        return f"{name}: {duration_text(value) if timed else format(value, '.12g')}"

    def lower_rate(self, qps: float) -> str:
        in_user_conf = "scenarios.Server.qps" in self.user_conf_lines
        return self.setting("qps", round_down(qps)) + ("" if in_user_conf else " (or auto)")


def performance_reasons(
    trial: Trial, log: DetailLog, records: Columns, capacity: float | None, remedies: Remedies
) -> list[Reason]:
    if trial.scenario.chosen_load:
        reasons = list(_server_reasons(trial, log, records, capacity, remedies))
    else:
        reasons = list(_self_paced_reasons(trial, log, records, remedies))
    if not reasons and log.values.get("result_validity") != "VALID":
        message = f"LoadGen found the run invalid: {log.values.get('result_invalid_reason', 'its log has no verdict')}"
        reasons.append(Reason(code="loadgen_invalid", message=message, fix="See mlperf_log_summary.txt."))
    return reasons


def point_reasons(trial: Trial, records: Columns) -> Iterator[Reason]:
    """Judge a sweep's point. With bounds its rate may be quoted, so it must also be long enough to vouch for them."""
    qps, drain = trial.qps or 0, find_drain(trial, records)
    tails = {bound: _tail(bound, records) for bound in trial.bounds}
    if broken := [bound for bound, tail in tails.items() if tail >= bound.limit]:
        for bound in broken:
            message = f"{_tail_text(bound, tails[bound])}, not under {rough_duration(bound.limit)}."
            key = f"scenarios.Server.{bound.key}" if on_tokens(trial.bounds) else "sweep.goodput_p99"
            yield Reason(code=bound.key, message=message, fix=f"Add lower loads, or raise {key}.")
    elif drain and drain.rate < qps:
        yield Reason(code="overloaded", message=falling_behind(qps, drain), fix="Add lower loads.")
    elif drain and drain.least < qps:
        yield _too_short(f"A backlog stood, and the point is too short to show that {figure(qps)} a second clears it.")
    elif tails and (doubt := _doubt_about_point(qps, tails, records)):
        yield doubt


def _doubt_about_point(qps: float, tails: Mapping[Bound, float], records: Columns) -> Reason | None:
    for bound, tail in tails.items():
        lasting = pool([tail_of(bound, records)], [1], bound.percentile)
        if (most := bound.limit * (lasting.fastest + lasting.wait_at(CAUTION))) >= bound.limit:
            return _too_short(
                f"{_tail_text(bound, tail)}, but the point is too short to vouch for "
                f"{rough_duration(bound.limit)}: over a long time it could be {rough_duration(most)}."
            )
    latencies = figures.latencies(records) / 1e9
    if qps and (needed := queries_to_show_overload(latencies, qps)) > len(latencies):
        message = f"It takes about {needed:,} requests to show whether the answers keep up with this rate."
        return Reason(code="too_short", message=message, fix="Raise sweep.duration or sweep.requests.")
    return None


def _tail(bound: Bound, records: Columns) -> float:
    return figures.percentile(np.sort(measured(bound, records)), bound.percentile)


def _tail_text(bound: Bound, seconds: float) -> str:
    return f"p{bound.percentile:g} {bound.name} was {rough_duration(seconds)}"


def _too_short(message: str) -> Reason:
    return Reason(code="too_short", message=message, fix="Raise sweep.duration or sweep.requests, or add lower loads.")


def is_past_knee(result: Result) -> bool:
    """Tell whether all that is wrong is that the answers were not seen to keep up. The figures are then still true."""
    codes = {reason.code for reason in result.reasons}
    if result.errors:
        return False
    return codes == {"overloaded"} or (codes == {"too_short"} and scenario_named(result.scenario).paced)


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
    """Round to two significant digits, for a value that someone will type."""
    return _two_digits(value, 0)


def round_up(value: float) -> float:
    return _two_digits(value, 1)


def _two_digits(value: float, extra: int) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{(math.floor(value / step + 1e-9) + extra) * step:.3g}")


def _self_paced_reasons(trial: Trial, log: DetailLog, records: Columns, remedies: Remedies) -> Iterator[Reason]:
    """Judge Offline and the two stream scenarios, in which the system sets the pace."""
    seconds, queries = figures.duration(records) or 1e-9, log.values["result_query_count"]
    if not log.values["result_min_duration_met"]:
        if trial.scenario.all_at_once:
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


def _server_reasons(
    trial: Trial, log: DetailLog, records: Columns, capacity: float | None, remedies: Remedies
) -> Iterator[Reason]:
    assert trial.qps and trial.percentile
    queries, slow = log.values["result_query_count"], count_misses(trial.bounds, log, records)
    met, vouched = log.values["result_perf_constraints_met"], log.values["early_stopping_met"]
    for bound in judged_by_us(trial.bounds):
        met = met and _worst_tail(bound, log, records) <= bound.limit
        vouched = vouched and queries >= queries_needed(bound.percentile, slow)
    sustained = min(figures.counts(records).ok / (figures.duration(records) or 1e-9), trial.qps)
    lower_rate = remedies.lower_rate(min(sustained, capacity or math.inf) / 2)

    if not met:
        tails = {bound: _worst_tail(bound, log, records) for bound in trial.bounds}
        worst, *others = sorted(tails, key=lambda bound: -tails[bound] / bound.limit)
        for bound in (worst, *(other for other in others if tails[other] > other.limit)):
            looser = remedies.setting(bound.key, round_up(1.25 * max(tails[bound], bound.limit)))
            if _too_slow_alone(trial, bound, records):
                fix = f"The model alone takes longer than the bound, so no rate helps. Set {looser}."
            elif capacity and trial.qps > capacity:
                fix = f"The rate is above the calibrated capacity of {figure(capacity)} a second. Set {lower_rate}."
            else:
                fix = f"Set {lower_rate}, or {looser}."
            yield Reason(
                code=bound.key,
                message=f"At {figure(trial.qps)} queries a second, {_tail_text(bound, tails[bound])}, over the bound "
                f"of {rough_duration(bound.limit)}; {count_misses([bound], log, records):,} of {queries:,} queries "
                "missed it.",
                fix=fix + token_bounds_hint(trial),
            )
    elif not vouched:
        needed = queries_needed(trial.percentile, slow)
        if slow:
            fix = f"Set {remedies.setting('min_queries', 2 * needed)}, or {lower_rate}."
        else:
            fix = f"Set {remedies.setting('min_queries', needed)}."
        yield Reason(
            code="too_few_queries",
            message=f"{slow:,} of {queries:,} queries missed the bound of {limits_text(trial.bounds)}. With that many "
            f"misses, it takes {needed:,} queries to vouch for p{trial.percentile:g}.",
            fix=fix,
        )
    if met and (drain := find_drain(trial, records)) and drain.rate < trial.qps:
        yield Reason(
            code="overloaded",
            message=f"{falling_behind(trial.qps, drain)} The bound held only because the run was short.",
            fix=f"Set {lower_rate}.",
        )


def token_bounds_hint(trial: Trial) -> str:
    if trial.generation and trial.generation.stream and not on_tokens(trial.bounds):
        return " For a language model, --ttft-bound and --tpot-bound are the usual bounds."
    return ""


def _worst_tail(bound: Bound, log: DetailLog, records: Columns) -> float:
    logged = _logged_tail(bound, log)
    if logged and not BOUNDED_FIGURES[bound.figure].of_tokens:
        return logged
    return max(logged, _tail(bound, records))


def _logged_tail(bound: Bound, log: DetailLog) -> float:
    """Give LoadGen's own figure in seconds, or 0 if it does not log that percentile."""
    if (names := BOUNDED_FIGURES[bound.figure].loadgen) is None:
        return 0
    return float(log.values.get(names.logged_figure.format(f"{bound.percentile:.2f}")) or 0) / 1e9


def _too_slow_alone(trial: Trial, bound: Bound, records: Columns) -> bool:
    """Tell whether the bound would break even if each sample had been due when the model began on it."""
    if trial.generation:
        return misses_unloaded([bound], records)
    nanoseconds = BOUNDED_FIGURES[bound.figure].measure(records, records["done"] - records["compute"])
    return figures.percentile(np.sort(nanoseconds), bound.percentile) / 1e9 > bound.limit


def falling_behind(qps: float, drain: Drain) -> str:
    return (
        f"At {figure(qps)} a second a backlog stood, and answers came at only {figure(drain.rate)} a second, so the "
        "wait would grow for as long as this load lasted."
    )
