"""Makes trials from a scenario and a calibration, and predicts their cost. Nothing here runs anything."""

import math
from dataclasses import replace

from loadstone.analysis.conditions import round_down, round_up
from loadstone.analysis.early_stopping import queries_needed
from loadstone.config.bounds import on_tokens
from loadstone.config.scenarios import MultiStream, Offline, ScenarioOptions, Server, Stream
from loadstone.config.schema import EngineOptions, Mode
from loadstone.engine.sizing import size_engine
from loadstone.machine.resources import core_count
from loadstone.procedures.calibration import Calibration
from loadstone.rules.rounds import Seeds
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size, duration_text, rough_duration
from loadstone.trial.messages import Workload
from loadstone.trial.records import ROW
from loadstone.trial.spec import OFFLINE_SLACK, Trial

# Room for a target that is faster in the run than in its calibration.
_OFFLINE_MARGIN = 1.2
_STREAM_MARGIN = 0.6
# With whole passes, SingleStream runs all the queries that would fit in twice its duration at the expected latency.
_WHOLE_PASS_MARGIN = 1.8
# A run ends a little after its minimum, when its last query does.
_TIME_MARGIN = 1.05
# LoadGen's schedule and our records together, in both processes.
_BYTES_PER_QUERY = 320
_BYTES_PER_SAMPLE = 400


def outline(options: ScenarioOptions, workload: Workload, engine: EngineOptions, seeds: Seeds) -> Trial:
    """Make the scenario's performance trial, with only what the config says."""
    trial = Trial(
        scenario=options.scenario,
        mode="performance",
        target=workload.dispatch
        or workload.engine
        or size_engine(engine, workload.resources, core_count(), options, workload.items),
        seeds=seeds,
        total_samples=workload.samples,
        performance_samples=options.performance_samples or workload.resident,
        min_duration=options.min_duration,
        min_queries=options.min_queries or 1,
        in_passes=workload.in_passes,
        counts_tokens=workload.counts_tokens,
    )
    if isinstance(options, Offline):
        return replace(trial, qps=options.expected_qps, min_queries=options.min_queries or trial.filling_samples)
    assert isinstance(options, Stream | Server)
    # One slow query is allowed for: the streams need that, and in Server one hiccup then spoils nothing.
    min_queries = options.min_queries or queries_needed(options.percentile, 1)
    trial = replace(trial, percentile=options.percentile, min_queries=min_queries)
    if isinstance(options, Server):
        trial = replace(trial, qps=options.qps, bounds=options.bounds_at(options.percentile))
        _check_token_bounds(trial)
        return trial
    per_query = options.samples_per_query if isinstance(options, MultiStream) else 1
    return replace(trial, expected_latency=options.expected_latency, samples_per_query=per_query)


def _check_token_bounds(trial: Trial) -> None:
    generation = trial.generation
    for bound in on_tokens(trial.bounds):
        key = f"scenarios.Server.{bound.key}"
        if generation is None:
            raise InputError(f"{key} needs tokens to time, which only a language model gives. Use latency_bound.")
        if not generation.stream:
            raise InputError(f"{key} needs a stream, and nodes.stream is false. Remove that, or use latency_bound.")
        if bound.figure == "tpot" and not generation.counted:
            raise InputError(f"{key} needs a count of tokens, and the server gives none. Set dataset.tokenizer.")


def complete(trial: Trial, mode: Mode, calibration: Calibration) -> Trial:
    """Fill in what the outline left on auto."""
    trial = replace(trial, mode=mode)
    if trial.scenario.all_at_once:
        return replace(trial, qps=trial.qps or _expected_qps(trial, calibration.rate))
    if trial.scenario.chosen_load:
        # Latency is not judged in accuracy mode, so there the rate is as high as the target allows.
        found = calibration.qps if mode == "performance" else round_down(calibration.rate)
        return replace(trial, qps=trial.qps or found)
    margin = _WHOLE_PASS_MARGIN if trial.whole_passes and not trial.scenario.grouped else _STREAM_MARGIN
    return replace(trial, expected_latency=trial.expected_latency or round_down(margin / calibration.rate))


def _expected_qps(trial: Trial, rate: float) -> float:
    """Round the rate up to whole rounds of the instances, since some would be idle during a last, partial one."""
    qps, seconds, width = rate * _OFFLINE_MARGIN, OFFLINE_SLACK * trial.min_duration, trial.target.width
    if seconds * qps <= trial.min_queries:
        return round(qps, 6)
    return round((width * math.ceil(seconds * qps / width) + 0.5) / seconds, 6)


def predicted_seconds(trial: Trial, rate: float) -> float:
    if trial.scenario.chosen_load:
        assert trial.qps
        queries, rate = trial.qps * trial.min_duration, min(trial.qps, rate)
    elif trial.scenario.all_at_once:
        queries = OFFLINE_SLACK * trial.min_duration * (trial.qps or 0)
    elif trial.whole_passes and trial.expected_latency and not trial.scenario.grouped:
        queries = 2 * trial.min_duration / trial.expected_latency
    else:
        queries = trial.min_duration * rate
    if trial.mode == "accuracy":
        return trial.total_samples / trial.samples_per_query / rate
    queries = max(trial.min_queries, queries)
    if trial.whole_passes:
        queries = math.ceil(queries / trial.performance_samples) * trial.performance_samples
    return queries / rate


def check_fit(trial: Trial, seconds: float | None, max_duration: float | None, memory: int, disk: int) -> None:
    """Refuse a trial that cannot fit in the memory, on the disk or in its time limit."""
    section, samples = f"scenarios.{trial.scenario}", trial.scheduled_samples()
    queries = 1 if trial.scenario.all_at_once else samples // trial.samples_per_query
    needs = [
        ("memory", queries * _BYTES_PER_QUERY + samples * _BYTES_PER_SAMPLE, memory),
        ("disk space", samples * (ROW.itemsize + 8), disk),
    ]
    for resource, needed, available in needs:
        if needed > available:
            share = 0.8 * max(1, available) / needed
            if trial.min_queries * trial.samples_per_query > samples * share:
                remedy = f"Lower {section}.min_queries and min_duration"
            elif trial.min_duration * share < 1:
                remedy = f"Set {section}.{trial.scenario.pace_key}: auto"
            else:
                remedy = f"Set {section}.min_duration: {duration_text(round_down(trial.min_duration * share))}"
            raise InputError(
                f"{trial.scenario} would schedule {samples:,} samples, which need about {byte_size(needed)} of "
                f"{resource}, and {byte_size(available)} is free. {remedy}, or free some {resource}."
            )
    if seconds and max_duration and _TIME_MARGIN * seconds > max_duration:
        raise InputError(
            f"{trial.scenario} would take about {rough_duration(seconds)}, but {section}.max_duration is "
            f"{duration_text(max_duration)}. Set it to {duration_text(round_up(1.3 * seconds))}, or lower "
            "min_duration and min_queries."
        )
