"""Carries out `audit`: shows that timed replies are real, that nothing is cached, and that tokens are counted truly."""

from dataclasses import asdict, replace
from pathlib import Path

from loadstone.analysis.compliance import compare_replies, speed_reasons
from loadstone.analysis.token_consistency import check_tokens
from loadstone.procedures.command import Command
from loadstone.procedures.plans import AuditPlan
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.session import Basis, Session
from loadstone.rules.audits import AUDIT_SETTINGS, TEST06_SAMPLES, AuditTest
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import rough_duration
from loadstone.trial.loadgen_logs import accuracy_replies, write_accuracy_log
from loadstone.trial.messages import Workload
from loadstone.trial.result import Reason, Result, Summary

_BROKEN_RUN = ("failed_samples", "retries", "loadgen_error", "settings_differ")


def audit_scenarios(command: Command, plan: AuditPlan) -> Summary:
    def check(basis: Basis, workload: Workload) -> None:
        if "TEST04" in plan.tests and workload.resident <= AUDIT_SETTINGS["TEST04"]["performance_issue_same_index"]:
            raise InputError(f"TEST04 repeats the fourth sample, and there are {workload.resident}. Use more data.")
        if "TEST01" in plan.tests and workload.generation:
            raise InputError(
                "TEST01 does not apply to a language model, whose timed and scored requests differ in their lengths "
                "and turns. Use --test TEST06."
            )
        if "TEST06" in plan.tests:
            require_token_ids(workload, "TEST06")

    return command.conduct(
        lambda session: _audit_all(session, plan), check=check, wants_token_ids="TEST06" in plan.tests
    )


def require_token_ids(workload: Workload, purpose: str) -> None:
    if workload.generation is None:
        raise InputError(
            f"{purpose} checks a language model's tokens, and this system gives none. Choose another test."
        )
    if workload.lacks_token_ids:
        raise InputError(
            f"{purpose} needs each reply's token ids, but {workload.lacks_token_ids} "
            "`run`, `search` and `sweep` need none, and score accuracy from the text."
        )


def _audit_all(session: Session, plan: AuditPlan) -> None:
    scenarios, tests = [ScenarioRun(session, options) for options in plan.scenarios], plan.tests
    seconds = 0.0
    for scenario in scenarios:
        scenario.calibrate()
        if not scenario.calibration.hopeless:
            full_length = 1 + sum(test != "TEST06" for test in tests)
            seconds += full_length * (scenario.job("performance").seconds or 0)
        if "TEST06" in tests:
            seconds += TEST06_SAMPLES / (scenario.calibration.qps or scenario.calibration.rate)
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
    """Run a test with the very settings of the performance run, but for the length of TEST06."""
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
    seconds = reference.duration_s
    if test == "TEST06":
        trial, seconds = replace(trial, min_duration=0, min_queries=TEST06_SAMPLES), None
    scenario.session.calibrator.warm_up.ensure(trial)
    expectations = replace(job.expectations, purpose=test)
    outcome = scenario.session.run(replace(job, trial=trial, expectations=expectations, seconds=seconds))
    return outcome.result, outcome.folder


def verify_audit(session: Session, result: Result, folder: Path, reference: Result, tolerance: float) -> Result:
    test, reasons = str(result.purpose), list[Reason]()
    if test == "TEST06":
        return _verify_tokens(session, result, folder)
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


def _verify_tokens(session: Session, result: Result, folder: Path) -> Result:
    timed_first_tokens = not scenario_named(result.scenario).all_at_once
    found = check_tokens(folder, session.workload.special_tokens, timed_first_tokens=timed_first_tokens)
    # A hundred queries say nothing of a tail, and the test does not ask them to.
    reasons = [*found.reasons(), *(reason for reason in result.reasons if reason.code in _BROKEN_RUN)]
    valid = not reasons and result.status == "complete"
    return result.model_copy(update={"valid": valid, "reasons": reasons, "audit": asdict(found)})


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
