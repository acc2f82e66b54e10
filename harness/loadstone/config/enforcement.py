"""Applies a round's settings to a config, and refuses what contradicts them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from loadstone.config.document import Document
from loadstone.config.rules import Rules
from loadstone.config.schema import Config
from loadstone.rules.benchmarks import BENCHMARKS, benchmarks_in
from loadstone.rules.requirements import DATACENTER_SCENARIOS, INTERACTIVE, Benchmark, RunnableBenchmark
from loadstone.rules.scenarios import SERVER, Scenario, scenario_named
from loadstone.sdk.units import duration_text


@dataclass(frozen=True)
class _Requirement:
    """Says what the rules need of one key of a scenario."""

    key: str
    relation: Literal["at least", "exactly", "at most"]
    value: float
    is_duration: bool = False
    # If it does not bind the open division, a config that breaks it there gets only a warning.
    binds_open: bool = True
    # Whether it is set even in a config that leaves the key out.
    supplied: bool = True

    def is_met_by(self, given: float) -> bool:
        given = round(given, 9)
        if self.relation == "at least":
            return given >= self.value
        if self.relation == "at most":
            return given <= self.value
        return given == self.value

    def written(self, value: float) -> str:
        return duration_text(value) if self.is_duration else f"{value:.12g}"


def benchmark_name(config: Config) -> str | None:
    """Name the benchmark that the config states, or else the one that its data set declares."""
    if config.rules and config.rules.benchmark:
        return config.rules.benchmark
    usual: str | None = config.dataset.plugin.benchmark if config.dataset else None
    return usual if usual in BENCHMARKS else None


def enforced_benchmark(config: Config) -> RunnableBenchmark | None:
    """Give the benchmark whose rules apply. Call it once they have been enforced."""
    return BENCHMARKS[config.rules.benchmark] if config.rules and config.rules.benchmark else None


def under_token_rules(config: Config) -> bool:
    benchmark = enforced_benchmark(config)
    return benchmark is not None and benchmark.token_bounds is not None


def required_ranges(config: Config) -> dict[str, tuple[float, float]]:
    rules = config.rules
    if rules and rules.benchmark and rules.division == "closed" and not config.submission.rehearsal:
        return BENCHMARKS[rules.benchmark].ranges
    return {}


def submitted_scenarios(config: Config, document: Document) -> list[str]:
    """Name the scenarios that the division and the category call for."""
    assert config.rules
    benchmark, options = _chosen_benchmark(config, document), config.submission
    closed, usual = config.rules.division == "closed", _closed_scenarios(benchmark, options.category)
    if closed and (not usual or config.over_network):
        categories = " and ".join(each for each in ("edge", "datacenter") if each in benchmark.closed_scenarios)
        raise document.error(
            ("rules", "division"),
            f"in {config.rules.round}, {benchmark.name} is closed only for {categories} systems, and Loadstone makes "
            "closed runs only in process. Set submission.category to suit and remove `nodes`, "
            "or set rules.division: open.",
        )
    if closed and options.scenarios:
        raise document.error(
            ("submission", "scenarios"), "the closed division needs all of its scenarios. Remove this."
        )
    if not (usual or options.scenarios) and options.category == "edge":
        raise document.error(
            ("submission", "category"),
            f"{benchmark.name} is not an edge benchmark. Set submission.category: datacenter.",
        )
    return options.scenarios or [scenario.name for scenario in usual or DATACENTER_SCENARIOS]


def _closed_scenarios(benchmark: Benchmark, category: Literal["edge", "datacenter"]) -> tuple[Scenario, ...]:
    needed = benchmark.closed_scenarios.get(category, ())
    return (*needed, SERVER) if category in benchmark.needs_online else needed


def enforce_rules(config: Config, rules: Rules, document: Document, *, override: bool = False) -> list[str]:
    """Write the round's settings into the document, and return warnings. `override` replaces contradictions too."""
    benchmark, place = _chosen_benchmark(config, document), f"the {rules.round} rules"
    closed, rehearsal = rules.division == "closed", config.submission.rehearsal
    document.set(("rules", "benchmark"), benchmark.name, place)
    if config.nodes.batch > 1:
        raise document.error(("nodes", "batch"), f"{place} let only the server batch. Remove this, or remove `rules`.")
    if rules.interactive and INTERACTIVE not in (benchmark.token_bounds or {}):
        raise document.error(
            ("rules", "interactive"), f"in {rules.round}, {benchmark.name} has no such variant. Remove this."
        )
    warnings = []
    if rehearsal:
        warnings.append("This is a rehearsal, without the rules' lengths, sample counts and floors.")
    for section in config.scenarios.chosen():
        scenario = scenario_named(section.name)
        _check_scenario(scenario, benchmark, document)
        if closed:
            _check_closed_scenario(scenario, benchmark, rules.round, document)
        for needed in (*_requirements(scenario, benchmark), *_token_bounds(scenario, benchmark, rules, document)):
            if rehearsal and needed.relation == "at least":
                continue
            path, given = ("scenarios", scenario.name, needed.key), getattr(section, needed.key)
            required = needed.written(needed.value)
            if needed.key not in section.model_fields_set or given is None:
                if needed.supplied:
                    document.set(path, required, place)
            elif not needed.is_met_by(given):
                conflict = f"{place} need {needed.relation} {required}, not {needed.written(given)}."
                if not closed and not needed.binds_open:
                    warnings.append(f"{'.'.join(path)}: outside the open division, {conflict}")
                elif override:
                    warnings.append(f"{'.'.join(path)} was replaced: {conflict}")
                    document.set(path, required, place)
                else:
                    raise document.error(path, f"{conflict} Remove this setting, or remove `rules`.")
    if closed and not rehearsal:
        _enforce_floors(config.accuracy, benchmark, document, place, override=override)
    return warnings


def _chosen_benchmark(config: Config, document: Document) -> Benchmark:
    if name := benchmark_name(config):
        assert config.rules
        if row := benchmarks_in(config.rules.round).get(name):
            return row
        row = BENCHMARKS[name]
        when = f"last run in {row.last_round}" if row.last_round else f"first run in {row.first_round}"
        raise document.error(("rules", "benchmark"), f"{name} was {when}. Set rules.round to that.")
    raise document.error(
        ("rules",),
        f"this data set has no usual MLPerf benchmark here. Set rules.benchmark to one of {', '.join(BENCHMARKS)}.",
    )


def _check_scenario(scenario: Scenario, benchmark: Benchmark, document: Document) -> None:
    # A count of tokens suits only Offline, since LoadGen would wait for each first token elsewhere.
    only_offline = BENCHMARKS[benchmark.name].counts_tokens and not scenario.all_at_once
    if only_offline or (scenario == SERVER and benchmark.token_bounds is None and benchmark.server_bound == math.inf):
        raise document.error(
            ("scenarios", scenario.name), f"{benchmark.name} has no {scenario} scenario. Remove it, or remove `rules`."
        )


def _check_closed_scenario(scenario: Scenario, benchmark: Benchmark, round_name: str, document: Document) -> None:
    allowed = _closed_scenarios(benchmark, "edge") or _closed_scenarios(benchmark, "datacenter")
    if not allowed:
        raise document.error(
            ("rules", "division"), f"{benchmark.name} cannot be run closed in {round_name}. Set rules.division: open."
        )
    if scenario not in allowed:
        raise document.error(
            ("scenarios", scenario.name),
            f"closed {benchmark.name} has only {' and '.join(map(str, allowed))} in {round_name}. "
            "Remove this scenario, or set rules.division: open.",
        )


def _requirements(scenario: Scenario, benchmark: Benchmark) -> Iterator[_Requirement]:
    yield _Requirement("min_duration", "at least", benchmark.min_duration, is_duration=True)
    yield _Requirement("performance_samples", "at least", benchmark.performance_samples)
    if scenario.all_at_once:
        yield _Requirement("min_queries", "at least", benchmark.offline_samples)
    else:
        yield _Requirement("percentile", "exactly", benchmark.percentiles[scenario])
    if scenario.grouped:
        yield _Requirement("samples_per_query", "exactly", benchmark.samples_per_query)
    if scenario == SERVER:
        yield _Requirement(
            "latency_bound",
            "at most",
            benchmark.server_bound,
            is_duration=True,
            binds_open=benchmark.bound_checked_in_open,
            # A language model's whole latency has no bound, yet MLCommons' checker refuses a looser setting.
            supplied=benchmark.token_bounds is None,
        )


def _token_bounds(scenario: Scenario, benchmark: Benchmark, rules: Rules, document: Document) -> Iterator[_Requirement]:
    if scenario != SERVER or benchmark.token_bounds is None:
        return
    if not (bounds := benchmark.token_bounds.get(INTERACTIVE if rules.interactive else SERVER)):
        raise document.error(
            ("scenarios", SERVER.name),
            f"{benchmark.name} has no Server scenario. Remove it, or set rules.benchmark to a datacenter one.",
        )
    yield _Requirement("ttft_bound", "at most", bounds.first_token, is_duration=True)
    yield _Requirement("tpot_bound", "at most", bounds.per_token, is_duration=True)


def _enforce_floors(
    stated: dict[str, float], benchmark: Benchmark, document: Document, place: str, *, override: bool
) -> None:
    for metric, floor in benchmark.floors.items():
        if metric not in stated or (override and stated[metric] < floor):
            document.set(("accuracy", metric), floor, place)
        elif stated[metric] < floor:
            raise document.error(
                ("accuracy", metric),
                f"closed {benchmark.name} needs at least {floor}, not {stated[metric]:g}. "
                "Remove this floor, or set rules.division: open.",
            )
