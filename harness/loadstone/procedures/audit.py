"""Carries out `audit`: TEST01 shows that timed replies are real, and TEST04 that nothing is cached."""

from dataclasses import replace
from pathlib import Path

from loadstone.analysis.compliance import compare_replies, speed_reasons, write_accuracy_log
from loadstone.procedures.command import Command
from loadstone.procedures.plans import AuditPlan
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.session import Basis, Session
from loadstone.rules.audits import AUDIT_SETTINGS, AuditTest
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import rough_duration
from loadstone.trial.loadgen_logs import accuracy_replies
from loadstone.trial.messages import Workload
from loadstone.trial.result import Reason, Result, Summary


def audit_scenarios(command: Command, plan: AuditPlan) -> Summary:
    def check(basis: Basis, workload: Workload) -> None:
        if "TEST04" in plan.tests and workload.resident <= AUDIT_SETTINGS["TEST04"]["performance_issue_same_index"]:
            raise InputError(f"TEST04 repeats the fourth sample, and there are {workload.resident}. Use more data.")

    return command.conduct(lambda session: _audit_all(session, plan), check=check)


def _audit_all(session: Session, plan: AuditPlan) -> None:
    scenarios, tests = [ScenarioRun(session, options) for options in plan.scenarios], plan.tests
    seconds = 0.0
    for scenario in scenarios:
        scenario.calibrate()
        if not scenario.calibration.hopeless:
            seconds += (1 + len(tests)) * (scenario.job("performance").seconds or 0)
        # Making the job also refuses one that does not fit.
        scoring = scenario.job("accuracy")
        if "TEST01" in tests:
            seconds += scoring.seconds or 0
    session.announce(f"Predicted duration: {rough_duration(seconds)}.")
    session.results.commit()
    outcomes = []
    for scenario in scenarios:
        if "TEST01" in tests:
            session.file(scenario.run("accuracy"))
        session.file(reference := scenario.run("performance"))
        if not reference.valid:
            outcomes.append(f"{reference.scenario} was not audited, because its performance run was invalid")
            continue
        for test in tests:
            result, folder = run_audit(scenario, test, reference)
            session.file(result := verify_audit(session, result, folder, reference, plan.tolerance), folder)
            outcomes.append(f"{result.scenario} {test} {'passed' if result.valid else 'FAILED'}")
    session.draft.conclusion = f"{'; '.join(outcomes)}."


def run_audit(scenario: ScenarioRun, test: AuditTest, reference: Result) -> tuple[Result, Path]:
    """Run a test with the very settings of the performance run."""
    settings, job = reference.settings, scenario.job("accuracy")
    latency = settings["expected_latency_ms"]
    trial = replace(
        scenario.outline,
        qps=settings.get("qps") or settings.get("expected_qps"),
        expected_latency=latency / 1000 if latency else None,
        min_duration=settings["min_duration_s"],
        min_queries=settings["min_queries"],
        audit=test,
    )
    scenario.session.calibrator.warm_up.ensure(trial)
    expectations = replace(job.expectations, purpose=test)
    outcome = scenario.session.run(replace(job, trial=trial, expectations=expectations, seconds=reference.duration_s))
    return outcome.result, outcome.folder


def verify_audit(session: Session, result: Result, folder: Path, reference: Result, tolerance: float) -> Result:
    test, reasons = str(result.purpose), list[Reason]()
    figures: dict[str, object] = {"reference_score": reference.score.value if reference.score else None}
    if result.score and reference.score:
        reasons += speed_reasons(test, result.scenario, reference.score.value, result.score.value)
    if test == "TEST01":
        accuracy_run = session.results.scenario_folder(result.scenario, "accuracy")
        reasons += _reply_reasons(session, accuracy_run, folder, tolerance, figures)
    # A run that a cache made too short needs no advice on its length.
    if not any(reason.code == "test04_faster" for reason in reasons):
        reasons += result.reasons
    return result.model_copy(update={"valid": not reasons, "reasons": reasons, "audit": figures})


def _reply_reasons(
    session: Session, accuracy_run: Path, folder: Path, tolerance: float, figures: dict[str, object]
) -> list[Reason]:
    comparison = compare_replies(accuracy_run, folder)
    figures |= {"sampled": comparison.sampled, "mismatched": comparison.mismatched}
    if not any(comparison.replies.values()):
        message = "LoadGen sampled no replies, or only empty ones, so nothing was compared."
        return [Reason(code="test01_empty", message=message, fix="Lengthen the run, and check the data set's `reply`.")]
    if not comparison.mismatched:
        return []
    # Batch mates may change an answer by rounding, so MLPerf then asks only that both score alike.
    same = {index: reply for index, reply in accuracy_replies(accuracy_run, set()) if index in comparison.replies}
    scored = {}
    for name, replies in (("baseline", same), ("compliance", comparison.replies)):
        write_accuracy_log(folder / name, replies)
        figures[name] = scored[name] = session.runner.score(folder / name)
    metric = next(iter(session.workload.metrics), "")
    baseline, audited = scored["baseline"].get(metric), scored["compliance"].get(metric)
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
