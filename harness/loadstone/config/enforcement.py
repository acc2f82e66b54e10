"""Applies a round's settings to a config, and refuses what contradicts them."""

from typing import Any

from loadstone.config.document import Document
from loadstone.config.rules import Rules
from loadstone.config.scenarios import MultiStream, Offline, Scenario, Server
from loadstone.config.schema import Config
from loadstone.rules.benchmarks import BENCHMARKS, Benchmark
from loadstone.rules.rounds import MIN_DURATION, PERCENTILES, SAMPLES_PER_QUERY
from loadstone.sdk.units import duration_text

_DATACENTER = ("Offline", "Server")


def benchmark_name(config: Config) -> str | None:
    usual: str | None = config.dataset.plugin.benchmark if config.dataset else None
    return (config.rules and config.rules.benchmark) or usual


def submitted_scenarios(config: Config, document: Document) -> list[str]:
    """Those that the division and the category call for."""
    assert config.rules
    benchmark, options = BENCHMARKS[_known_benchmark(config, document)], config.submission
    if config.rules.division == "open":
        return options.scenarios or list(benchmark.closed_scenarios if options.category == "edge" else _DATACENTER)
    if options.category != "edge" or config.over_network:
        raise document.error(
            ("rules", "division"),
            f"in {config.rules.round}, {benchmark_name(config)} is closed only for edge systems, and the network "
            "division is for datacenter ones. Use the edge category in process, or set rules.division: open.",
        )
    if options.scenarios:
        raise document.error(
            ("submission", "scenarios"), "the closed division needs all of its scenarios. Remove this."
        )
    return list(benchmark.closed_scenarios)


def _known_benchmark(config: Config, document: Document) -> str:
    if name := benchmark_name(config):
        return name
    raise document.error(
        ("rules",),
        f"this data set has no usual MLPerf benchmark here. Set rules.benchmark to one of {', '.join(BENCHMARKS)}.",
    )


def enforce_rules(config: Config, rules: Rules, document: Document, *, override: bool = False) -> list[str]:
    """Write the round's settings into the document, with `override` even over contradictions. Returns warnings."""
    name, rehearsal = _known_benchmark(config, document), config.submission.rehearsal
    place = f"the {rules.round} rules"
    document.set(("rules", "benchmark"), name, place)
    benchmark, closed = BENCHMARKS[name], rules.division == "closed"
    if config.nodes.batch > 1:
        raise document.error(("nodes", "batch"), f"{place} let only the server batch. Remove this, or remove `rules`.")
    warnings = ["This is a rehearsal, without the rules' lengths, sample counts and floors."] * rehearsal
    for scenario in config.scenarios.chosen():
        if closed and scenario.name not in benchmark.closed_scenarios:
            raise document.error(
                ("scenarios", scenario.name),
                f"closed {name} has only {' and '.join(benchmark.closed_scenarios)} in {rules.round}. "
                "Remove this scenario, or set rules.division: open.",
            )
        for key, (relation, required) in _requirements(scenario, benchmark).items():
            path, given = ("scenarios", scenario.name, key), getattr(scenario, key)
            if rehearsal and relation == "at least":
                continue
            if key not in scenario.model_fields_set or given is None:
                document.set(path, _written(key, required), place)
            elif not _holds(given, relation, required):
                conflict = f"{place} need {relation} {_written(key, required)}, not {_written(key, given)}."
                if key == "latency_bound" and not closed and not benchmark.bound_checked_in_open:
                    warnings.append(f"{'.'.join(path)}: outside the open division, {conflict}")
                elif override:
                    warnings.append(f"{'.'.join(path)} was replaced: {conflict}")
                    document.set(path, _written(key, required), place)
                else:
                    raise document.error(path, f"{conflict} Remove this setting, or remove `rules`.")
    for metric, floor in benchmark.floors.items() if closed and not rehearsal else ():
        if metric not in config.accuracy or (override and config.accuracy[metric] < floor):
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
