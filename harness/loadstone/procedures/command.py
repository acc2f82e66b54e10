"""Does what every measuring command needs around its own trials: sets up, and closes the result folder."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from loadstone.config.enforcement import required_ranges, under_token_rules
from loadstone.config.loading import Loaded
from loadstone.config.schema import Config
from loadstone.machine.origin import find_origin
from loadstone.machine.system import describe_system
from loadstone.procedures.session import Basis, Session
from loadstone.reports.page import try_report
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.rounds import LATEST_ROUND, SEEDS
from loadstone.sdk.errors import InputError, RunError, suggest
from loadstone.store.destination import held
from loadstone.store.folder import ResultFolder
from loadstone.store.layout import SERVER_LOG
from loadstone.supervisor.placement import placed
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Halt, Runner, Supervision
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.messages import Prepare, Workload
from loadstone.trial.result import Result, Summary


class Command:
    """Holds the whole config, so that a procedure need not. The config goes only to the workers and the result."""

    def __init__(self, name: str, loaded: Loaded, progress: Progress, *, with_report: bool = True) -> None:
        self._name, self._loaded, self._progress = name, loaded, progress
        self._config, self._with_report = loaded.config, with_report

    def writing_to(self, out: Path | None) -> "Command":
        loaded = replace(self._loaded, config=self._config.model_copy(update={"out": out}))
        return Command(self._name, loaded, self._progress)

    def conduct(
        self,
        body: Callable[[Session], None],
        *,
        check: Callable[[Basis, Workload], None] = lambda basis, workload: None,
        resume: bool = False,
        wants_token_ids: bool = False,
    ) -> Summary:
        """Run a procedure. `check` may refuse before the weights load. `body` commits once its plan is accepted."""
        config, progress, sweeping = self._config, self._progress, self._name == "sweep"
        with ExitStack() as stack:
            out = None
            if config.out:
                resumable = self._name if resume else None
                out = stack.enter_context(
                    held(config.out, progress.warn, overwrite=self._loaded.overwrite, resume=resumable)
                )
            # This one also has the URLs of the nodes that were started.
            running, workers, server = stack.enter_context(placed(config, progress, sweeping=sweeping))
            runner = stack.enter_context(Runner(_supervision(running), workers, progress, server))
            workload = runner.prepare(Prepare(running, sweeping, wants_token_ids or under_token_rules(config)))
            _check_workload(config, workload)
            warnings = self._warnings(workload) + (server.warnings if server else [])
            for warning in warnings:
                progress.warn(warning)
            basis = self._basis()
            check(basis, workload)
            progress.note(f"Connected to {workload.name}." if workload.dispatch else f"Loading {workload.name}.")
            runner.load()
            if workload.dispatch and self._saturates(workload):
                workload = runner.size_windows(workload)
            system = {**describe_system(), "nodes": list(workload.node_systems)}
            origin = find_origin(config.label, self._loaded.folder)
            results = ResultFolder(self._name, out, self._loaded.name, resume=resume, note=progress.warn, origin=origin)
            if server:
                server.keep_log_in(results.path / SERVER_LOG)
            session = Session(basis, workload, warnings, runner, results, progress)
            return _execute(session, system, body, with_report=self._with_report)

    def _basis(self) -> Basis:
        config = self._config
        rules = config.rules.model_dump() if config.rules else None
        if rules and config.submission.rehearsal:
            rules["rehearsal"] = True
        return Basis(
            engine=config.engine,
            seeds=SEEDS[config.rules.round if config.rules else LATEST_ROUND],
            trace=config.trace,
            timed="performance" in config.modes,
            floors=config.accuracy,
            ranges=required_ranges(config),
            rules=rules,
            cost_per_hour=config.cost.per_hour,
            user_conf_lines=self._loaded.user_conf_lines,
            saved_config=config.document,
        )

    def _warnings(self, workload: Workload) -> list[str]:
        warnings = [*self._loaded.warnings, *workload.warnings]
        if self._name == "run" and self._config.accuracy and "accuracy" not in self._config.modes:
            warnings.append("The accuracy floors were not checked, because `mode` is performance.")
        if self._name not in ("audit", "submit") and workload.lacks_token_ids:
            warnings.append(
                "The accuracy log will hold text and not token ids, which rules out MLCommons' scorers, TEST06 and "
                f"a submission: {workload.lacks_token_ids}"
            )
        if Path("audit.config").exists():
            warnings.append("The audit.config in the working folder was ignored; plain LoadGen would have obeyed it.")
        return warnings

    def _saturates(self, workload: Workload) -> bool:
        """Tell whether the command is to find how much the nodes can take. If not, the user has stated the load."""
        config = self._config
        if self._name == "sweep":
            replays = config.sweep.timestamps or (workload.times and config.sweep.keeps_own_times)
            return not (config.sweep.qps or config.sweep.concurrency or config.sweep.stages or replays)
        if config.scenarios.Offline:
            return True
        if self._name in ("search", "scale"):
            # Server's rate is only where a search starts.
            return not config.search.max_qps
        if (server := config.scenarios.Server) is None or server.qps:
            return False
        return not (self._name == "submit" and config.search.max_qps)


def _supervision(config: Config) -> Supervision:
    timeout = config.nodes.timeout if config.over_network else None
    return Supervision(config.watchdog, config.telemetry, config.nodes, timeout)


def _check_workload(config: Config, workload: Workload) -> None:
    """Refuse a config that this data set cannot satisfy."""
    for metric in config.accuracy:
        if metric not in workload.metrics:
            raise InputError(f"accuracy.{metric}: the data set has no such metric. {suggest(metric, workload.metrics)}")
    if config.rules and config.rules.benchmark and not config.submission.rehearsal:
        needed = BENCHMARKS[config.rules.benchmark].samples
        if workload.samples != needed:
            raise InputError(
                f"under MLPerf's rules, {config.rules.benchmark} needs its whole data set of {needed:,} samples, but "
                f"this one has {workload.samples:,}. Set dataset.path to the whole set, with no dataset.limit. "
                "For less, `submit` needs --rehearsal, and other commands a config without `rules`."
            )
    if under_token_rules(config):
        generation = workload.generation
        if not (generation and generation.stream and generation.counted):
            raise InputError(
                "a language benchmark's rules need tokens that are streamed and counted. Use a language model, "
                "without `nodes.stream: false`, and with dataset.tokenizer if its server gives no counts."
            )
    for scenario in config.scenarios.chosen():
        if (scenario.performance_samples or 0) > workload.samples:
            raise InputError(
                f"scenarios.{scenario.name}.performance_samples is {scenario.performance_samples:,}, but the data "
                f"set has {workload.samples:,} samples. Set it to auto."
            )


def _execute(
    session: Session, system: Mapping[str, object], body: Callable[[Session], None], *, with_report: bool
) -> Summary:
    results, draft, progress = session.results, session.draft, session.progress
    valid: bool | None = False
    whole = refused = False
    try:
        results.write_context(session.basis.saved_config(), system)
        if results.replacing:
            progress.note(f"Writing to {results.path}. The result in {results.out} stays until this one is whole.")
        body(session)
        tried = [result for result in results.counted if result.counts]
        valid, whole = draft.valid, draft.whole and (not tried or any(map(_was_timed, tried)))
    except Halt as halt:
        session.file(halt.result, halt.folder)
        if halt.error:
            raise halt.error from None
        timed = results.committed and any(map(_was_timed, results.counted))
        if halt.untimed and not timed:
            raise RunError(f"Nothing could be timed. {halt.result.reasons[0]}") from None
        # Samples that fail in a timed trial are a verdict on the system, and so a result.
        whole = timed and draft.whole
    except InputError:
        refused = not results.committed
        raise
    finally:
        with uninterrupted():
            if refused:
                results.roll_back()
            else:
                report = partial(try_report, warn=progress.warn) if with_report else None
                summary = results.finish(valid, draft.conclusion, draft.figures, whole=whole, report=report)
                progress.summary(summary)
    return summary


def _was_timed(result: Result) -> bool:
    return bool(result.counts and result.counts.ok) and result.purpose not in ("warm-up", "calibration")
