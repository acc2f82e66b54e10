"""Declares the flags of the commands that measure. Each goes to the API function's argument of the same name."""

from pathlib import Path
from typing import Annotated

import typer

from loadstone.cli.conventions import Scenarios, flag, measuring

commands = typer.Typer()

_LatencyBound = Annotated[str | None, flag("TIME", "Server's latency bound, such as 50ms.")]
_TtftBound = Annotated[str | None, flag("TIME", "A language model's bound on the time to the first token.")]
_TpotBound = Annotated[str | None, flag("TIME", "Its bound on the time for each later token.")]
_InputTokens = Annotated[str | None, flag("N", "The length of each made-up prompt.")]
_OutputTokens = Annotated[str | None, flag("N", "The length of each reply.")]
_Percentile = Annotated[str | None, flag("NUMBER", "The percentile that must meet it.")]
_Qps = Annotated[str | None, flag("RATE", "Server's queries a second, or auto.")]
_Duration = Annotated[str | None, flag("TIME", "Each scenario's min_duration, such as 30s.")]


@commands.command()
@measuring
def run(
    scenarios: Scenarios = None,
    mode: Annotated[str | None, flag("MODE", "performance, accuracy or both.", "--mode")] = None,
    qps: _Qps = None,
    duration: _Duration = None,
    repeats: Annotated[str | None, flag("N", "Run each performance test this often, and give the spread.")] = None,
    trace: Annotated[str | None, flag("LEVEL", "Trace each scenario at this level of `profile`.")] = None,
    user_conf: Annotated[Path | None, flag("FILE", "An MLPerf user.conf.")] = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Run MLPerf scenarios and give a verdict."""


@commands.command()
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


@commands.command()
@measuring
def sweep(
    qps: Annotated[str | None, flag("RANGE", "q, start,stop, start,stop,step or [a,b,c]. The default is auto.")] = None,
    concurrency: Annotated[str | None, flag("RANGE", "Requests to keep outstanding, in place of rates.")] = None,
    arrivals: Annotated[str | None, flag("LAW", "poisson, uniform, pareto or replay.")] = None,
    timestamps: Annotated[Path | None, flag("FILE", "The times to replay.")] = None,
    duration: Annotated[str | None, flag("TIME", "Each point's length. It also cuts a replay.")] = None,
    requests: Annotated[str | None, flag("N", "Each point's length in requests.")] = None,
    warmup: Annotated[str | None, flag("N", "Untimed requests before the first point.")] = None,
    warmup_pause: Annotated[str | None, flag("TIME", "The pause after them.")] = None,
    workers: Annotated[str | None, flag("N", "Processes that share the schedule.")] = None,
    goodput_p99: Annotated[str | None, flag("TIME", "Go down until p99 is under this, with no errors.")] = None,
    busy_wait: Annotated[bool, typer.Option("--busy-wait", help="Spin between requests.")] = False,
    stop_on_error: Annotated[bool, typer.Option("--stop-on-error", help="End at the first failed request.")] = False,
    title: Annotated[str | None, flag("TEXT", "For the CSV, the plot and the report.")] = None,
    repeats: Annotated[str | None, flag("N", "Go through the points this often, and give the spread.")] = None,
    latency_bound: Annotated[str | None, flag("TIME", "The bound that sweep.stages must get back within.")] = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Measure latency against load."""


@commands.command()
@measuring
def scale(
    counts: Annotated[str | None, flag("RANGE", "The numbers of nodes, such as [1,2,4]. The default doubles.")] = None,
    scenario: Annotated[str | None, flag("NAME", "Offline, or Server for the peak within the bounds.")] = None,
    demand: Annotated[str | None, flag("RATE", "Say how many nodes hold this many samples a second.")] = None,
    latency_bound: _LatencyBound = None,
    percentile: _Percentile = None,
    duration: _Duration = None,
    ttft_bound: _TtftBound = None,
    tpot_bound: _TpotBound = None,
    input_tokens: _InputTokens = None,
    output_tokens: _OutputTokens = None,
) -> None:
    """Measure throughput against the number of nodes, and say how many a demand needs."""


@commands.command()
@measuring
def matrix(
    vary: Annotated[list[str] | None, flag("KEY=A,B", "A config key and its values. Repeatable.")] = None,
    command: Annotated[str | None, flag("NAME", "What each cell does: run or search.", "--command")] = None,
    scenario: Annotated[str | None, flag("NAME", "The scenario to time. The default is the config's first.")] = None,
    mode: Annotated[str | None, flag("MODE", "performance, or both to score each cell too.", "--mode")] = None,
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


@commands.command()
@measuring
def tune(
    scenario: Annotated[str | None, flag("NAME", "Server or Offline.")] = None,
    budget: Annotated[str | None, flag("TIME", "How long to spend.")] = None,
    latency_bound: _LatencyBound = None,
    percentile: _Percentile = None,
) -> None:
    """Find the engine settings that give the highest rate."""


@commands.command()
@measuring
def profile(
    level: Annotated[str | None, flag("NAME", "application, model, framework, library, hardware or full.")] = None,
    batch: Annotated[str | None, flag("N", "The samples in each traced batch.")] = None,
    batches: Annotated[str | None, flag("N", "The batches at each level, or in each epoch.")] = None,
    gpu_metrics: Annotated[str | None, flag("NAMES", "CUPTI counters, with commas between.")] = None,
    batch_sizes: Annotated[str | None, flag("RANGE", "Time these sizes with no load generator: [1,4,16].")] = None,
    epochs: Annotated[str | None, flag("N", "Passes at each of those sizes.")] = None,
) -> None:
    """Show where the time goes."""


@commands.command()
@measuring
def audit(
    tests: Annotated[list[str] | None, flag("NAME", "TEST01, TEST04 or TEST06. Repeatable.", "--test")] = None,
    scenarios: Scenarios = None,
    qps: _Qps = None,
    duration: _Duration = None,
) -> None:
    """Run MLPerf's compliance tests."""


@commands.command()
@measuring
def submit(
    tree: Annotated[Path | None, flag("DIR", "The tree to write or add to.")] = None,
    division: Annotated[str | None, flag("NAME", "open or closed.")] = None,
    scenarios: Scenarios = None,
    adopt: Annotated[list[Path] | None, flag("DIR", "Use this earlier folder's runs. Repeatable.")] = None,
    rehearsal: Annotated[bool, typer.Option("--rehearsal", help="Allow short runs; not submittable.")] = False,
    duration: _Duration = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, calibrate and print the plan only.")] = False,
) -> None:
    """Make every run that a submission needs, and write its tree. The same command resumes."""
