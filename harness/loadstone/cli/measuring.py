"""Declares the flags of the commands that measure. Each goes to the API function's argument of the same name."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from loadstone.cli import completion
from loadstone.cli.conventions import SCENARIO_NAMES, Scenarios, flag, measuring, one_of, switch
from loadstone.cli.help_pages import BOUNDS, TOKENS, command
from loadstone.rules.audits import AuditTest
from loadstone.sdk.tracing import LEVELS

commands = typer.Typer()

_LEVELS = [level for level in LEVELS if level != "none"]
_LatencyBound = Annotated[str | None, flag("TIME", "Server's latency bound, such as 50ms.", group=BOUNDS)]
_Percentile = Annotated[str | None, flag("NUMBER", "The percentile that must meet it, such as 99.", group=BOUNDS)]
_TtftBound = Annotated[str | None, flag("TIME", "The bound on the time to the first token.", group=TOKENS)]
_TpotBound = Annotated[str | None, flag("TIME", "The bound on the time for each later token.", group=TOKENS)]
_InputTokens = Annotated[str | None, flag("N", "The length of each made-up prompt.", group=TOKENS)]
_OutputTokens = Annotated[str | None, flag("N", "The length of each reply.", group=TOKENS)]
_Qps = Annotated[str | None, flag("RATE", "Server's queries a second, or auto.")]
_Duration = Annotated[str | None, flag("TIME", "Each scenario's min_duration, such as 30s.")]


@command(commands, "run synthetic --scenario Server --qps 200 --duration 2s --out before")
@measuring
def run(
    scenarios: Scenarios = None,
    mode: Annotated[str | None, one_of(["performance", "accuracy", "both"], "{}.", "--mode")] = None,
    qps: _Qps = None,
    duration: _Duration = None,
    repeats: Annotated[str | None, flag("N", "Run each performance test this often, and give the spread.")] = None,
    trace: Annotated[str | None, one_of(_LEVELS, "Trace each scenario at this level: {}.", "--trace")] = None,
    user_conf: Annotated[Path | None, flag("FILE", "An MLPerf user.conf.")] = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Run MLPerf scenarios and give a verdict."""


@command(commands, "search synthetic --latency-bound 20ms --percentile 90 --duration 1s")
@measuring
def search(
    latency_bound: _LatencyBound = None,
    percentile: _Percentile = None,
    qps: Annotated[str | None, flag("RATE", "The rate to start from. The default is calibrated.")] = None,
    max_qps: Annotated[str | None, flag("RATE", "Never ask for more than this.")] = None,
    precision: Annotated[str | None, flag("PERCENT", "How near the lowest failing rate must be.")] = None,
    max_trials: Annotated[str | None, flag("N", "The most trials.")] = None,
    duration: Annotated[str | None, flag("TIME", "The length of the confirmation.")] = None,
    repeats: Annotated[str | None, flag("N", "Search this often, and quote the lowest peak.")] = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Find the highest Server rate within the bounds."""


@command(commands, "sweep synthetic --qps 200,1000,300 --duration 1s")
@measuring
def sweep(
    qps: Annotated[str | None, flag("RANGE", "q, start,stop, start,stop,step or [a,b,c]. The default is auto.")] = None,
    concurrency: Annotated[str | None, flag("RANGE", "Requests to keep outstanding, in place of rates.")] = None,
    arrivals: Annotated[str | None, one_of(["poisson", "uniform", "pareto", "replay"], "{}.", "--arrivals")] = None,
    timestamps: Annotated[Path | None, flag("FILE", "The times to replay.")] = None,
    duration: Annotated[str | None, flag("TIME", "Each point's length. It also cuts a replay.")] = None,
    requests: Annotated[str | None, flag("N", "Each point's length in requests.")] = None,
    warmup: Annotated[str | None, flag("N", "Untimed requests before the first point.")] = None,
    warmup_pause: Annotated[str | None, flag("TIME", "The pause after them.")] = None,
    workers: Annotated[str | None, flag("N", "Processes that share the schedule.")] = None,
    goodput_p99: Annotated[
        str | None, flag("TIME", "Go down until p99 is under this, with no errors.", group=BOUNDS)
    ] = None,
    busy_wait: Annotated[bool, switch("--busy-wait", "Spin between requests.")] = False,
    stop_on_error: Annotated[bool, switch("--stop-on-error", "End at the first failed request.")] = False,
    title: Annotated[str | None, flag("TEXT", "For the CSV, the plot and the report.")] = None,
    repeats: Annotated[str | None, flag("N", "Go through the points this often, and give the spread.")] = None,
    latency_bound: Annotated[
        str | None, flag("TIME", "The bound that sweep.stages must get back within.", group=BOUNDS)
    ] = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Measure latency against load."""


@command(commands, "scale synthetic --set nodes.local=2 --duration 1s")
@measuring
def scale(
    counts: Annotated[str | None, flag("RANGE", "The numbers of nodes, such as [1,2,4]. The default doubles.")] = None,
    scenario: Annotated[
        str | None, one_of(["Offline", "Server"], "{}, which finds the peak within the bounds.", "--scenario")
    ] = None,
    demand: Annotated[str | None, flag("RATE", "Say how many nodes hold this many samples a second.")] = None,
    latency_bound: _LatencyBound = None,
    percentile: _Percentile = None,
    duration: _Duration = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Measure more and more nodes, and say how many a demand needs."""


@command(commands, "matrix synthetic --vary engine.max_batch=1,8,64 --duration 1s")
@measuring
def matrix(
    vary: Annotated[
        list[str] | None, flag("KEY=A,B", "A config key and its values. Repeatable.", words=completion.keys)
    ] = None,
    command: Annotated[str | None, one_of(["run", "search"], "What each cell does: {}.", "--command")] = None,
    scenario: Annotated[
        str | None, one_of(SCENARIO_NAMES, "{}. The default is the config's first.", "--scenario")
    ] = None,
    mode: Annotated[str | None, one_of(["performance", "both"], "{}, which scores each cell too.", "--mode")] = None,
    repeats: Annotated[str | None, flag("N", "Go round the cells this often.")] = None,
    max_accuracy_loss: Annotated[
        str | None, flag("POINTS", "Rule out cells that are further than this from the most accurate.")
    ] = None,
    qps: _Qps = None,
    duration: _Duration = None,
    latency_bound: _LatencyBound = None,
    percentile: _Percentile = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Measure every combination of some settings, and pick the best. The same command resumes."""


@command(commands, "tune synthetic --scenario Offline --budget 8s")
@measuring
def tune(
    scenario: Annotated[str | None, one_of(["Server", "Offline"], "{}.", "--scenario")] = None,
    budget: Annotated[str | None, flag("TIME", "How long to spend.")] = None,
    latency_bound: _LatencyBound = None,
    percentile: _Percentile = None,
) -> None:
    """Find the engine settings that give the highest rate."""


@command(commands, "profile synthetic --level model")
@measuring
def profile(
    level: Annotated[str | None, one_of(_LEVELS, "{}.", "--level")] = None,
    batch: Annotated[str | None, flag("N", "The samples in each traced batch.")] = None,
    batches: Annotated[str | None, flag("N", "The batches at each level, or in each epoch.")] = None,
    gpu_metrics: Annotated[str | None, flag("NAMES", "CUPTI counters, with commas between.")] = None,
    batch_sizes: Annotated[str | None, flag("RANGE", "Time these sizes with no load generator: [1,4,16].")] = None,
    epochs: Annotated[str | None, flag("N", "Passes at each of those sizes.")] = None,
) -> None:
    """Show where the time goes."""


@command(commands, "audit synthetic --scenario Server --qps 200 --duration 1s")
@measuring
def audit(
    tests: Annotated[list[str] | None, one_of(get_args(AuditTest), "{}. Repeatable.", "--test")] = None,
    scenarios: Scenarios = None,
    qps: _Qps = None,
    duration: _Duration = None,
) -> None:
    """Run MLPerf's compliance tests."""


@command(commands, "submit bert-squad --rehearsal --duration 1s --tree tree")
@measuring
def submit(
    tree: Annotated[Path | None, flag("DIR", "The tree to write or add to.")] = None,
    division: Annotated[str | None, one_of(["open", "closed"], "{}.", "--division")] = None,
    scenarios: Scenarios = None,
    adopt: Annotated[list[Path] | None, flag("DIR", "Use this earlier folder's runs. Repeatable.")] = None,
    rehearsal: Annotated[bool, switch("--rehearsal", "Allow short runs; not submittable.")] = False,
    duration: _Duration = None,
    dry_run: Annotated[bool, switch("--dry-run", "Check, calibrate and print the plan only.")] = False,
) -> None:
    """Make every run that a submission needs, and write its tree. The same command resumes."""
