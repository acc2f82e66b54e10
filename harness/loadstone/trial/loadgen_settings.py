"""Says what LoadGen is told for a trial, and what its log must then show."""

from dataclasses import asdict

from loadstone.config.bounds import BOUNDED_FIGURES, LoadGenNames, on_tokens
from loadstone.rules.audits import AUDIT_SETTINGS
from loadstone.trial.spec import Trial

_NO_LIMIT = 10**15


def times_tokens(trial: Trial) -> bool:
    """Tell whether LoadGen hears of first tokens. It then judges by those figures, and no longer by the latency."""
    if trial.audit == "TEST06" or (trial.generation and trial.generation.under_rules):
        return True
    return trial.mode == "performance" and bool(on_tokens(trial.bounds))


def loadgen_mode(trial: Trial) -> str:
    return "AccuracyOnly" if trial.mode == "accuracy" else "PerformanceOnly"


def loadgen_settings(trial: Trial) -> dict[str, object]:
    """Give the fields of LoadGen's TestSettings, less the scenario and mode."""
    settings: dict[str, object] = {
        **asdict(trial.seeds),
        "min_duration_ms": round(trial.min_duration * 1000),
        "min_query_count": trial.min_queries,
        "performance_sample_count_override": trial.performance_samples,
    }
    if times_tokens(trial) or trial.counts_tokens:
        settings["use_token_latencies"] = True
    if trial.whole_passes:
        settings["sample_concatenate_permutation"] = True
    if trial.scenario.all_at_once:
        return settings | {"offline_expected_qps": trial.qps or 1}
    fraction = (trial.percentile or 99) / 100
    if trial.scenario.closed_loop:
        stream = "multi_stream" if trial.scenario.grouped else "single_stream"
        return settings | {
            f"{stream}_expected_latency_ns": max(1, round((trial.expected_latency or 1) * 1e9)),
            f"{stream}_target_latency_percentile": fraction,
            "multi_stream_samples_per_query": trial.samples_per_query,
        }
    for names, limit in _loadgen_limits(trial).items():
        settings[names.setting] = limit
    return settings | {
        "server_target_qps": trial.qps,
        "server_target_latency_percentile": fraction,
        "server_max_async_queries": trial.max_outstanding,
        "server_coalesce_queries": True,
    }


def settings_to_be_logged(trial: Trial) -> dict[str, object]:
    """Give the values that LoadGen's log has under `effective_` if it did as it was told."""
    requested = {
        "scenario": trial.scenario.name,
        "test_mode": loadgen_mode(trial),
        "min_duration_ms": round(trial.min_duration * 1000),
        "performance_sample_count": trial.performance_samples,
        "target_qps": float(trial.qps) if trial.qps else None,
        **{names.logged_limit: limit for names, limit in _loadgen_limits(trial).items() if names.logged_limit},
        "target_latency_percentile": trial.percentile / 100 if trial.percentile else None,
        **asdict(trial.seeds),
        **AUDIT_SETTINGS.get(trial.audit or "", {}),
    }
    if not trial.scenario.all_at_once:
        requested["samples_per_query"] = trial.samples_per_query
        # For whole passes, LoadGen raises it.
        requested["min_query_count"] = None if trial.whole_passes else trial.min_queries
    return {key: value for key, value in requested.items() if value is not None}


def _loadgen_limits(trial: Trial) -> dict[LoadGenNames, int]:
    """Give the limits that LoadGen can enforce, in nanoseconds."""
    limits = {}
    if times_tokens(trial):
        # LoadGen then enforces both, and has defaults for them.
        limits = {
            figure.loadgen: _NO_LIMIT for figure in BOUNDED_FIGURES.values() if figure.of_tokens and figure.loadgen
        }
    for bound in trial.bounds:
        if names := BOUNDED_FIGURES[bound.figure].loadgen:
            limits[names] = round(bound.limit * 1e9)
    return limits
