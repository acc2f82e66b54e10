"""Takes from a config the small plan that each procedure needs, and refuses a config that does not suit it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loadstone.config.bounds import on_tokens
from loadstone.config.enforcement import enforced_benchmark
from loadstone.config.loading import Loaded
from loadstone.config.procedures import Profile, Search, Sweep, Tune
from loadstone.config.scenarios import Offline, ScenarioOptions, Server
from loadstone.config.schema import Config, Mode
from loadstone.rules.audits import AuditTest
from loadstone.rules.requirements import Benchmark
from loadstone.rules.scenarios import SERVER
from loadstone.sdk.errors import InputError
from loadstone.submission.entry import Entry, describe_entry
from loadstone.trial.messages import Workload


@dataclass(frozen=True)
class RunPlan:
    scenarios: list[ScenarioOptions]
    modes: list[Mode]
    repeats: int
    # A folder on the disk that the results go to.
    disk: Path


@dataclass(frozen=True)
class SearchPlan:
    server: Server
    options: Search


@dataclass(frozen=True)
class ScalePlan:
    scenario: ScenarioOptions
    node_counts: list[int]
    # For Server, whose peak is searched for on each count.
    search: Search
    demand: float | None


@dataclass(frozen=True)
class SweepPlan:
    options: Sweep
    # What each point is held to.
    server: Server
    # Stages are judged by the usual latency bound, since the user gave none.
    assumes_bound: bool = False


@dataclass(frozen=True)
class TunePlan:
    scenario: Server | Offline
    options: Tune


@dataclass(frozen=True)
class AuditPlan:
    scenarios: list[ScenarioOptions]
    tests: list[AuditTest]
    # How far TEST01's sampled replies may score from the accuracy run's.
    tolerance: float


@dataclass(frozen=True)
class SubmitPlan:
    audit: AuditPlan
    search: SearchPlan
    # Where the full logs go.
    out: Path
    # Folders whose runs may stand in for new ones.
    adopt: list[Path]
    overwrite: bool
    describe_entry: Callable[[Workload], Entry]


def plan_run(config: Config) -> RunPlan:
    return RunPlan(config.scenarios.chosen(), config.modes, config.repeats, config.out or Path.cwd())


def plan_search(config: Config) -> SearchPlan:
    return SearchPlan(config.scenarios.Server or Server(), config.search)


def plan_sweep(config: Config) -> SweepPlan:
    workers = config.sweep.workers
    if workers > 1 and not config.over_network:
        raise InputError("sweep.workers: several workers need nodes to share. Add --node URL, or set nodes.local: 1.")
    if (most := config.nodes.max_in_flight) and most < workers:
        raise InputError(
            f"sweep.workers is {workers}, and each needs a share of nodes.max_in_flight, which is {most}. "
            "Lower the one, or raise the other."
        )
    # A config's latency bound is for its Server runs, but bounds on tokens say what a language model's goodput is.
    server = config.scenarios.Server
    if config.sweep.stages:
        stated = server and any(key.endswith("_bound") for key in server.model_fields_set)
        return SweepPlan(config.sweep, server or Server(), assumes_bound=not stated)
    return SweepPlan(config.sweep, server if server and on_tokens(server.bounds_at(server.percentile)) else Server())


def plan_scale(config: Config) -> ScalePlan:
    most = len(config.nodes.urls) or (config.cluster.nodes if config.cluster else config.nodes.local) or 0
    if config.nodes.command:
        if not config.scale.demand:
            raise InputError(
                "`scale` needs several nodes, and nodes.command starts one. Start them and set nodes.urls, or add "
                "--demand to extrapolate from the one."
            )
        most = 1
    counts = sorted(set(config.scale.counts or [*(2**power for power in range(most.bit_length())), most]))
    if not most or counts[-1] > most:
        raise InputError(
            f"`scale` needs {max(2, counts[-1])} nodes, and has {most}. Set cluster.nodes, nodes.local or nodes.urls."
        )
    (scenario,) = config.scenarios.chosen()
    if scenario.scenario.closed_loop:
        raise InputError(f"--scenario: {scenario.name} sends one query at a time to any number of nodes. Use Server.")
    return ScalePlan(scenario, counts, config.search, config.scale.demand)


def plan_tune(config: Config) -> TunePlan:
    if config.over_network:
        raise InputError(
            "`tune` changes the engine, which it can do only in process. Remove `nodes`, and run it on a "
            "node's machine."
        )
    if config.generates:
        raise InputError("`tune` has nothing to change for a language model. Set model.slots, and `compare` the runs.")
    asked, scenarios = config.tune.scenario, config.scenarios
    if asked == SERVER.name or (asked is None and scenarios.Server):
        return TunePlan(scenarios.Server or Server(), config.tune)
    return TunePlan(scenarios.Offline or Offline(), config.tune)


def plan_profile(config: Config) -> Profile:
    if config.over_network:
        raise InputError("`profile` traces the model in process. Remove `nodes`, and run it on a node's machine.")
    if config.generates:
        raise InputError("`profile` cannot trace a language model. `run` and `sweep` split its time into phases.")
    return config.profile


def plan_audit(config: Config) -> AuditPlan:
    usual: list[AuditTest] = ["TEST06"] if config.generates else ["TEST01", "TEST04"]
    return _audit_plan(config, config.audit.tests or _benchmark_tests(config) or usual)


def plan_submit(loaded: Loaded) -> SubmitPlan:
    config, options = loaded.config, loaded.config.submission
    kind = "rehearsal" if options.rehearsal else "submission"
    variant = "interactive" if config.rules and config.rules.interactive else None
    # The same name each time, so that the same command resumes.
    name = "-".join(filter(None, [kind, options.system_name, options.model_name or loaded.name, variant]))
    out, tree = config.out or Path.cwd() / "results" / name, options.tree or Path.cwd() / kind
    if out.resolve().is_relative_to(tree.resolve()):
        raise InputError(f"the full logs in {out} must stay outside the tree {tree}. Choose another --out.")
    closed = config.rules is not None and config.rules.division == "closed"
    return SubmitPlan(
        audit=_audit_plan(config, _benchmark_tests(config) if closed else []),
        search=plan_search(config),
        out=out,
        adopt=list(options.adopt),
        overwrite=loaded.overwrite,
        describe_entry=lambda workload: describe_entry(config, workload, tree),
    )


def _audit_plan(config: Config, tests: list[AuditTest]) -> AuditPlan:
    benchmark = enforced_benchmark(config)
    tolerance = benchmark.audit_tolerance if benchmark else Benchmark.audit_tolerance
    return AuditPlan(config.scenarios.chosen(), tests, tolerance)


def _benchmark_tests(config: Config) -> list[AuditTest]:
    benchmark = enforced_benchmark(config)
    return list(benchmark.audits) if benchmark else []
