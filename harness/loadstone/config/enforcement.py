"""Applies a round's settings to a config, and refuses what contradicts them."""

from typing import Any

from loadstone.config.document import Document
from loadstone.config.rules import BENCHMARKS, MIN_DURATION, PERCENTILES, SAMPLES_PER_QUERY, Benchmark, Rules
from loadstone.config.scenarios import MultiStream, Offline, Scenario, Server
from loadstone.config.schema import Config
from loadstone.config.units import duration_text


def benchmark_name(config: Config) -> str | None:
    usual: str | None = config.dataset.plugin.benchmark if config.dataset else None
    return (config.rules and config.rules.benchmark) or usual


def enforce_rules(config: Config, rules: Rules, document: Document) -> list[str]:
    """Write the round's settings into the document. Returns warnings."""
    name = benchmark_name(config)
    if name is None:
        raise document.error(("rules",), "this data set has no usual MLPerf benchmark. Set rules.benchmark.")
    place = f"the {rules.round} rules"
    document.set(("rules", "benchmark"), name, place)
    benchmark, closed = BENCHMARKS[name], rules.division == "closed"
    warnings = []
    for scenario in config.scenarios.chosen():
        if closed and scenario.name not in benchmark.closed_scenarios:
            raise document.error(
                ("scenarios", scenario.name),
                f"closed {name} has only {' and '.join(benchmark.closed_scenarios)} in {rules.round}. "
                "Remove this scenario, or set rules.division: open.",
            )
        for key, (relation, required) in _requirements(scenario, benchmark).items():
            path, given = ("scenarios", scenario.name, key), getattr(scenario, key)
            if key not in scenario.model_fields_set or given is None:
                document.set(path, _written(key, required), place)
            elif not _holds(given, relation, required):
                conflict = f"{place} need {relation} {_written(key, required)}, not {_written(key, given)}."
                if key != "latency_bound" or closed or benchmark.bound_checked_in_open:
                    raise document.error(path, f"{conflict} Remove this setting, or remove `rules`.")
                warnings.append(f"{'.'.join(path)}: outside the open division, {conflict}")
    for metric, floor in benchmark.floors.items() if closed else ():
        if metric not in config.accuracy:
            document.set(("accuracy", metric), floor, place)
        elif config.accuracy[metric] < floor:
            raise document.error(
                ("accuracy", metric),
                f"closed {name} needs at least {floor}, not {config.accuracy[metric]:g}. "
                "Remove this floor, or set rules.division: open.",
            )
    return warnings


def _requirements(scenario: Scenario, benchmark: Benchmark) -> dict[str, tuple[str, float]]:
    required = {
        "min_duration": ("at least", MIN_DURATION),
        "performance_samples": ("at least", benchmark.performance_samples),
    }
    if isinstance(scenario, Offline):
        required["min_queries"] = ("at least", benchmark.offline_samples)
    else:
        required["percentile"] = ("exactly", PERCENTILES[scenario.name])
    if isinstance(scenario, MultiStream):
        required["samples_per_query"] = ("exactly", SAMPLES_PER_QUERY)
    if isinstance(scenario, Server):
        required["latency_bound"] = ("at most", benchmark.server_bound)
    return required


def _holds(given: float, relation: str, required: float) -> bool:
    given = round(given, 9)
    return {"at least": given >= required, "exactly": given == required, "at most": given <= required}[relation]


def _written(key: str, value: float) -> Any:
    return duration_text(value) if key in ("min_duration", "latency_bound") else f"{value:.12g}"
