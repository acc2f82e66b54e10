"""`audit`: TEST01, that timed replies are real, and TEST04, that nothing is cached."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from loadstone.analysis.compliance import compare_replies, speed_reasons, write_accuracy_log
from loadstone.config.loading import Loaded
from loadstone.config.schema import Config
from loadstone.procedures.run import Plan
from loadstone.procedures.session import Session, conduct
from loadstone.rules.benchmarks import BENCHMARKS, AuditTest, Benchmark
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import rough_duration
from loadstone.supervisor.progress import Progress
from loadstone.trial.loadgen_logs import accuracy_replies
from loadstone.trial.messages import Workload
from loadstone.trial.result import Reason, Result, Summary
from loadstone.trial.spec import AUDIT_SETTINGS


def audit_scenarios(loaded: Loaded, progress: Progress) -> Summary:
    config = loaded.config
    tests = config.audit.tests or benchmark_tests(config) or ["TEST01", "TEST04"]

    def check(workload: Workload) -> None:
        if "TEST04" in tests and workload.resident <= AUDIT_SETTINGS["TEST04"]["performance_issue_same_index"]:
            raise InputError(f"TEST04 repeats the fourth sample, and there are {workload.resident}. Use more data.")

    return conduct("audit", loaded, progress, lambda session: _audit_all(session, tests), check=check)


def benchmark_tests(config: Config) -> list[AuditTest]:
    return list(BENCHMARKS[config.rules.benchmark].audits) if config.rules and config.rules.benchmark else []


def _audit_all(session: Session, tests: list[AuditTest]) -> None:
    plans = [Plan(session, scenario) for scenario in session.config.scenarios.chosen()]
    seconds = 0.0
    for plan in plans:
        plan.calibrate()
        if not plan.calibration.hopeless:
            seconds += (1 + len(tests)) * (plan.job("performance").seconds or 0)
        seconds += ("TEST01" in tests) * (plan.job("accuracy").seconds or 0)
    session.announce(f"Predicted duration: {rough_duration(seconds)}.")
    session.results.commit()
    outcomes = []
    for plan in plans:
        if "TEST01" in tests:
            session.file(plan.run("accuracy"))
        session.file(reference := plan.run("performance"))
        for test in tests if reference.valid else ():
            result, folder = run_audit(plan, test, reference)
            session.file(result := verify_audit(session, result, folder, reference), folder)
            outcomes.append(f"{result.scenario} {test} {'passed' if result.valid else 'FAILED'}")
        if not reference.valid:
            outcomes.append(f"{reference.scenario} was not audited, because its performance run was invalid")
    session.answer.conclusion = f"{'; '.join(outcomes)}."


def run_audit(plan: Plan, test: AuditTest, reference: Result) -> tuple[Result, Path]:
    """With the very settings of the performance run."""
    settings, job = reference.settings, plan.job("accuracy")
    latency = settings["expected_latency_ms"]
    trial = replace(
        plan.outline,
        qps=settings.get("qps") or settings.get("expected_qps"),
        expected_latency=latency and latency / 1000,
        min_duration=settings["min_duration_s"],
        min_queries=settings["min_queries"],
        audit=test,
    )
    plan.session.calibrator.warm_up.ensure(trial)
    expectations = replace(job.expectations, purpose=test)
    outcome = plan.session.run(replace(job, trial=trial, expectations=expectations, seconds=reference.duration_s))
    return outcome.result, outcome.folder


def verify_audit(session: Session, result: Result, folder: Path, reference: Result) -> Result:
    test, reasons = str(result.purpose), list[Reason]()
    figures: dict[str, Any] = {"reference_score": reference.score and reference.score.value}
    if result.score and reference.score:
        reasons += speed_reasons(test, result.scenario, reference.score.value, result.score.value)
    if test == "TEST01":
        accuracy_run = session.results.scenario_folder(result.scenario, "accuracy")
        reasons += _reply_reasons(session, accuracy_run, folder, figures)
    # A run that a cache made too short needs no advice on its length.
    reasons += [] if any(reason.code == "test04_faster" for reason in reasons) else result.reasons
    return result.model_copy(update={"valid": not reasons, "reasons": reasons, "audit": figures})


def _reply_reasons(session: Session, accuracy_run: Path, folder: Path, figures: dict[str, Any]) -> list[Reason]:
    comparison = compare_replies(accuracy_run, folder)
    figures |= {"sampled": comparison.sampled, "mismatched": comparison.mismatched}
    if not any(comparison.replies.values()):
        message = "LoadGen sampled no replies, or only empty ones, so nothing was compared."
        return [Reason(code="test01_empty", message=message, fix="Lengthen the run, and check the data set's `reply`.")]
    if not comparison.mismatched:
        return []
    # Batch mates may change an answer by rounding, so MLPerf then asks only that both score alike.
    same = {index: reply for index, reply in accuracy_replies(accuracy_run, set()) if index in comparison.replies}
    for name, replies in (("baseline", same), ("compliance", comparison.replies)):
        write_accuracy_log(folder / name, replies)
        figures[name] = session.runner.score(folder / name)
    metric = next(iter(session.workload.metrics), "")
    baseline, audited = (figures[name].get(metric) for name in ("baseline", "compliance"))
    rules = session.config.rules
    tolerance = BENCHMARKS[rules.benchmark].audit_tolerance if rules and rules.benchmark else Benchmark.audit_tolerance
    if baseline and audited and abs(1 - baseline / audited) <= tolerance:
        return []
    scores = (
        f"they score {metric} {audited:.5g} against {baseline:.5g}"
        if baseline and audited is not None
        else "they cannot be scored"
    )
    return [
        Reason(
            code="test01_mismatch",
            message=f"{comparison.mismatched:,} of {comparison.sampled:,} sampled replies differ from the "
            f"accuracy run's, and {scores}.",
            fix="Make the system answer alike in both modes. If batching changes its answers, set engine.max_batch: 1.",
        )
    ]
