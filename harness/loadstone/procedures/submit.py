"""Carries out `submit`: makes every run that a submission needs, resumably, and then its tree."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from loadstone.analysis.verdict import accuracy_reasons, range_reasons
from loadstone.procedures import planning
from loadstone.procedures.audit import require_token_ids, run_audit, verify_audit
from loadstone.procedures.calibration import Calibration
from loadstone.procedures.command import Command
from loadstone.procedures.plans import SubmitPlan
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.search import PeakSearch
from loadstone.procedures.session import Basis, Session
from loadstone.rules.audits import TEST06_SAMPLES
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size, counted, rough_duration
from loadstone.store.folder import free_bytes
from loadstone.submission.adoption import Earlier, earlier_runs
from loadstone.submission.checker import check_tree
from loadstone.submission.entry import Entry
from loadstone.submission.tree import check_room, write_tree
from loadstone.trial.messages import Workload
from loadstone.trial.result import Result, Summary

# A search runs about this many probes of a tenth of the length, and two confirmations.
_SEARCH_LENGTHS = 3.0
# An accuracy log holds each reply in hexadecimal. This allows for BERT's, with the records and the other logs.
_BYTES_PER_SAMPLE, _BYTES_PER_RUN = 7000, 20e6


def submit_runs(command: Command, plan: SubmitPlan, *, dry_run: bool) -> Summary:
    adopted = [run for folder in plan.adopt for run in earlier_runs(folder)]
    earlier = earlier_runs(plan.out) if (plan.out / "summary.json").exists() and not plan.overwrite else []
    entries: list[Entry] = []

    def check(basis: Basis, workload: Workload) -> None:
        if workload.generation and workload.generation.under_rules:
            require_token_ids(workload, "a submission's accuracy log")
        entries.append(plan.describe_entry(workload))

    def body(session: Session) -> None:
        # Read again, from the folder that the runs go on in, and with no other command writing to it.
        own = earlier_runs(session.results.path) if session.results.resumed else earlier
        _Submission(session, plan, entries[0], own + adopted).run(dry_run)

    return command.writing_to(None if dry_run else plan.out).conduct(body, check=check, resume=not plan.overwrite)


@dataclass
class _Step:
    scenario: ScenarioRun
    # A mode, or a compliance test.
    kind: str
    done: Earlier | None


class _Submission:
    def __init__(self, session: Session, plan: SubmitPlan, entry: Entry, earlier: list[Earlier]) -> None:
        self._session, self._plan, self._entry, self._earlier = session, plan, entry, earlier
        check_room(entry, session.runner.fingerprints, overwrite=plan.overwrite)
        self._tests = plan.audit.tests
        self._scenarios = [ScenarioRun(session, options) for options in plan.audit.scenarios]
        self._steps = [
            self._step(scenario, kind)
            for scenario in self._scenarios
            for kind in ("accuracy", "performance", *self._tests)
        ]
        self._finished: dict[tuple[str, str], tuple[Result, Path]] = {}

    def run(self, dry_run: bool) -> None:
        session, draft = self._session, self._session.draft
        self._check_adoption()
        for scenario in self._scenarios:
            self._calibrate(scenario)
        total = self._announce()
        if dry_run:
            draft.conclusion = f"The checks passed. The runs would take about {rough_duration(total)}; none was made."
            return
        session.results.commit()
        # Results in the tree need their full logs, so those stay until the tree has new ones.
        draft.valid, draft.whole = False, not self._entry.results.exists()
        # Accuracy first, since a model that is wrong makes the rest pointless.
        for step in sorted(self._steps, key=lambda step: step.kind != "accuracy"):
            if not (result := self._take(step)) or not result.valid:
                name = f"{step.scenario.name} {step.kind}"
                draft.conclusion = f"{name} failed, so no tree was written. Mend that, and the same command resumes."
                return
        write_tree(self._entry, self._finished, session.results.path / "config.yaml", afresh=self._plan.overwrite)
        draft.whole = True
        self._conclude()

    def _step(self, scenario: ScenarioRun, kind: str) -> _Step:
        session = self._session
        fitting = (run for run in self._earlier if run.is_of(scenario.name, kind))
        return _Step(
            scenario,
            kind,
            next((run for run in fitting if not run.objection(scenario.outline, session.runner.fingerprints)), None),
        )

    def _check_adoption(self) -> None:
        outlines = {scenario.name: scenario.outline for scenario in self._scenarios}
        for folder in self._plan.adopt:
            theirs = [run for run in self._earlier if run.root == folder and run.result.scenario in outlines]
            objections = {
                run.folder: run.objection(outlines[run.result.scenario], self._session.runner.fingerprints)
                for run in theirs
            }
            refusals = [f"{place} {objection}" for place, objection in objections.items() if objection]
            if len(refusals) == len(theirs):
                cause = refusals[0] if refusals else f"it has none of {', '.join(outlines)}"
                raise InputError(f"nothing in {folder} can be adopted: {cause}. Leave it out.")
            for refusal in refusals:
                self._session.progress.warn(f"Not adopted: {refusal}.")

    def _calibrate(self, scenario: ScenarioRun) -> None:
        steps = [step for step in self._steps if step.scenario is scenario]
        if steps[1].done:
            rate = steps[1].done.result.settings.get("calibrated_rate") or steps[1].done.result.throughput
            scenario.calibration = Calibration(rate or 1)
        else:
            self._session.progress.note(f"Calibrating {scenario.name}.")
            # Where a search has a cap, calibration must keep to it too.
            cap = self._plan.search.options.max_qps if scenario.rate_is_auto else None
            scenario.calibration = self._session.calibrator.calibrate(
                replace(scenario.outline, qps=scenario.outline.qps or cap)
            )
            # A compliance run belongs with the performance run whose settings it copied.
            for step in steps[2:]:
                step.done = None

    def _seconds(self, step: _Step) -> float:
        scenario = step.scenario
        if step.kind == "TEST06":
            return TEST06_SAMPLES / scenario.calibration.rate
        if step.kind == "accuracy" or not scenario.rate_is_auto:
            return scenario.job("accuracy" if step.kind == "accuracy" else "performance").seconds or 0
        seconds = planning.predicted_seconds(
            replace(scenario.outline, qps=scenario.calibration.rate / 2), scenario.calibration.rate
        )
        return seconds * (_SEARCH_LENGTHS if step.kind == "performance" else 1)

    def _announce(self) -> float:
        session, entry = self._session, self._entry
        pending = {number: self._seconds(step) for number, step in enumerate(self._steps) if not step.done}
        needed = len(pending) * _BYTES_PER_RUN + len(self._scenarios) * session.workload.samples * _BYTES_PER_SAMPLE
        if needed > (free := free_bytes(session.results.path)):
            raise InputError(
                f"the logs may need {byte_size(needed)}, and {byte_size(free)} is free. Choose another --out."
            )
        lines = [
            f"Plan for {entry.round} {entry.division} {entry.benchmark}, about {rough_duration(sum(pending.values()))}:"
        ]
        for number, step in enumerate(self._steps):
            search = ", with the peak search" if step.kind == "performance" and step.scenario.rate_is_auto else ""
            cost = f"done, in {step.done.folder}" if step.done else rough_duration(pending[number]) + search
            lines.append(f"  {step.scenario.name} {step.kind}: {cost}")
        session.announce("\n".join(lines))
        return sum(pending.values())

    def _take(self, step: _Step) -> Result | None:
        session, scenario, name = self._session, step.scenario, step.scenario.name
        test = next((test for test in self._tests if test == step.kind), None)
        folder = session.results.trial_folder() if test else session.results.scenario_folder(name, step.kind)
        result: Result | None
        if step.done and step.done.root == session.results.path:
            result, folder = step.done.result, step.done.folder
        else:
            if folder.exists():
                session.results.retire(folder)
            if step.done:
                result = step.done.result
                shutil.copytree(step.done.folder, folder)
            elif test:
                result, folder = run_audit(scenario, test, self._finished[name, "performance"][0])
            elif step.kind == "performance" and scenario.rate_is_auto:
                result = PeakSearch(session, self._plan.search).find(scenario.calibration.capacity)
            else:
                result = scenario.run("accuracy" if step.kind == "accuracy" else "performance")
        if result and test:
            result = verify_audit(
                session, result, folder, self._finished[name, "performance"][0], self._plan.audit.tolerance
            )
        if result:
            result = _with_floors(result, session)
            session.file(result, folder)
            self._finished[name, step.kind] = result, folder
        return result

    def _conclude(self) -> None:
        entry, draft = self._entry, self._session.draft
        findings, count = check_tree(entry.tree, entry.round)
        draft.figures |= {"tree": str(entry.tree), "findings": [finding.model_dump() for finding in findings]}
        draft.valid = entry.rehearsal or not findings
        if entry.rehearsal:
            verdict = "It is a rehearsal, and NOT submittable"
        elif findings:
            verdict = f"It has {len(findings)} findings"
        else:
            verdict = "It passes `loadstone check`"
        held = counted(count, "result")
        draft.conclusion = f"The tree {entry.tree} now holds {held}. {verdict}."


def _with_floors(result: Result, session: Session) -> Result:
    """Judge a result by the accuracy floors, since an adopted run may have been judged without them."""
    if result.valid and result.accuracy:
        reasons = list(accuracy_reasons(result.accuracy, session.basis.floors, session.workload.better))
        reasons += range_reasons(result.accuracy, session.basis.ranges)
        if reasons:
            return result.model_copy(update={"valid": False, "reasons": reasons})
    return result
