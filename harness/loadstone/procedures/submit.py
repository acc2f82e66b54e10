"""`submit`: every run that a submission needs, resumably, and then its tree."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from loadstone.analysis.verdict import accuracy_reasons
from loadstone.config.loading import Loaded
from loadstone.config.scenarios import Server
from loadstone.procedures import planning
from loadstone.procedures.audit import benchmark_tests, run_audit, verify_audit
from loadstone.procedures.calibration import Calibration
from loadstone.procedures.run import Plan
from loadstone.procedures.search import PeakSearch
from loadstone.procedures.session import Session, conduct
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size, rough_duration
from loadstone.store.folder import free_bytes
from loadstone.submission.adoption import Earlier, earlier_runs
from loadstone.submission.checker import check_tree
from loadstone.submission.entry import Entry, describe_entry
from loadstone.submission.tree import check_room, write_tree
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Result, Summary

# A search runs about this many probes of a tenth of the length, and two confirmations.
_SEARCH_LENGTHS = 3.0
# An accuracy log holds each reply in hexadecimal. This allows for BERT's, with the records and the other logs.
_BYTES_PER_SAMPLE, _BYTES_PER_RUN = 7000, 20e6


def submit_runs(loaded: Loaded, progress: Progress, *, dry_run: bool) -> Summary:
    config, options = loaded.config, loaded.config.submission
    kind = "rehearsal" if options.rehearsal else "submission"
    # The same name each time, so that the same command resumes.
    out = config.out or Path.cwd() / "results" / "-".join(
        filter(None, [kind, options.system_name, options.model_name or loaded.name])
    )
    tree = options.tree or Path.cwd() / kind
    if out.resolve().is_relative_to(tree.resolve()):
        raise InputError(f"the full logs in {out} must stay outside the tree {tree}. Choose another --out.")
    adopted = [run for folder in options.adopt for run in earlier_runs(folder)]
    earlier = earlier_runs(out) if (out / "summary.json").exists() and not loaded.overwrite else []
    entries: list[Entry] = []

    def body(session: Session) -> None:
        # Read again, from the folder that the runs go on in, and with no other command writing to it.
        own = earlier_runs(session.results.path) if session.results.resumed else earlier
        _Submission(session, entries[0], own + adopted, loaded.overwrite).run(dry_run)

    placed = replace(loaded, config=config.model_copy(update={"out": None if dry_run else out}))
    return conduct(
        "submit",
        placed,
        progress,
        body,
        check=lambda workload: entries.append(describe_entry(config, workload, tree)),
        resume=not loaded.overwrite,
    )


@dataclass
class _Step:
    plan: Plan
    # A mode, or a compliance test.
    kind: str
    done: Earlier | None


class _Submission:
    def __init__(self, session: Session, entry: Entry, earlier: list[Earlier], overwrite: bool) -> None:
        self._session, self._entry, self._earlier = session, entry, earlier
        config, self._overwrite = session.config, overwrite
        check_room(entry, session.runner.fingerprints, overwrite=overwrite)
        self._tests = benchmark_tests(config) if entry.division == "closed" else []
        self._plans = [Plan(session, scenario) for scenario in config.scenarios.chosen()]
        self._steps = [
            self._step(plan, kind) for plan in self._plans for kind in ("accuracy", "performance", *self._tests)
        ]
        self._finished: dict[tuple[str, str], tuple[Result, Path]] = {}

    def run(self, dry_run: bool) -> None:
        session, answer = self._session, self._session.answer
        self._check_adoption()
        for plan in self._plans:
            self._calibrate(plan)
        total = self._announce()
        if dry_run:
            answer.conclusion = f"The checks passed. The runs would take about {rough_duration(total)}; none was made."
            return
        session.results.commit()
        # Results in the tree need their full logs, so those stay until the tree has new ones.
        answer.valid, answer.whole = False, not self._entry.results.exists()
        # Accuracy first, since a model that is wrong makes the rest pointless.
        for step in sorted(self._steps, key=lambda step: step.kind != "accuracy"):
            if not (result := self._take(step)) or not result.valid:
                name = f"{step.plan.scenario.name} {step.kind}"
                answer.conclusion = f"{name} failed, so no tree was written. Mend that, and the same command resumes."
                return
        write_tree(self._entry, self._finished, session.results.path / "config.yaml", afresh=self._overwrite)
        answer.whole = True
        self._conclude()

    def _step(self, plan: Plan, kind: str) -> _Step:
        session = self._session
        fitting = (run for run in self._earlier if run.is_of(plan.scenario.name, kind))
        return _Step(
            plan,
            kind,
            next((run for run in fitting if not run.objection(plan.outline, session.runner.fingerprints)), None),
        )

    def _check_adoption(self) -> None:
        outlines = {plan.scenario.name: plan.outline for plan in self._plans}
        for folder in self._session.config.submission.adopt:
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

    def _calibrate(self, plan: Plan) -> None:
        steps = [step for step in self._steps if step.plan is plan]
        if steps[1].done:
            rate = steps[1].done.result.settings.get("calibrated_rate") or steps[1].done.result.throughput
            plan.calibration = Calibration(rate or 1)
        else:
            self._session.progress.note(f"Calibrating {plan.scenario.name}.")
            # Where a search has a cap, calibration must keep to it too.
            cap = self._session.config.search.max_qps if _needs_search(plan) else None
            plan.calibration = self._session.calibrator.calibrate(replace(plan.outline, qps=plan.outline.qps or cap))
            # A compliance run belongs with the performance run whose settings it copied.
            for step in steps[2:]:
                step.done = None

    def _seconds(self, step: _Step) -> float:
        plan = step.plan
        if step.kind == "accuracy" or not _needs_search(plan):
            return plan.job("accuracy" if step.kind == "accuracy" else "performance").seconds or 0
        seconds = planning.predicted_seconds(
            replace(plan.outline, qps=plan.calibration.rate / 2), plan.calibration.rate
        )
        return seconds * (_SEARCH_LENGTHS if step.kind == "performance" else 1)

    def _announce(self) -> float:
        session, entry = self._session, self._entry
        pending = {number: self._seconds(step) for number, step in enumerate(self._steps) if not step.done}
        needed = len(pending) * _BYTES_PER_RUN + len(self._plans) * session.workload.samples * _BYTES_PER_SAMPLE
        if needed > (free := free_bytes(session.results.path)):
            raise InputError(
                f"the logs may need {byte_size(needed)}, and {byte_size(free)} is free. Choose another --out."
            )
        lines = [
            f"Plan for {entry.round} {entry.division} {entry.benchmark}, about {rough_duration(sum(pending.values()))}:"
        ]
        for number, step in enumerate(self._steps):
            search = ", with the peak search" * (step.kind == "performance" and _needs_search(step.plan))
            cost = f"done, in {step.done.folder}" if step.done else rough_duration(pending[number]) + search
            lines.append(f"  {step.plan.scenario.name} {step.kind}: {cost}")
        session.announce("\n".join(lines))
        return sum(pending.values())

    def _take(self, step: _Step) -> Result | None:
        session, plan, name = self._session, step.plan, step.plan.scenario.name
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
                result, folder = run_audit(plan, test, self._finished[name, "performance"][0])
            elif step.kind == "performance" and _needs_search(plan):
                result = PeakSearch(session).find(plan.calibration.capacity)
            else:
                result = plan.run("accuracy" if step.kind == "accuracy" else "performance")
        if result and test:
            result = verify_audit(session, result, folder, self._finished[name, "performance"][0])
        if result:
            result = _with_floors(result, session)
            session.file(result, folder)
            self._finished[name, step.kind] = result, folder
        return result

    def _conclude(self) -> None:
        entry, answer = self._entry, self._session.answer
        findings, count = check_tree(entry.tree, entry.round)
        answer.figures |= {"tree": str(entry.tree), "findings": [finding.model_dump() for finding in findings]}
        answer.valid = entry.rehearsal or not findings
        verdict = (
            "It is a rehearsal, and NOT submittable"
            if entry.rehearsal
            else f"It has {len(findings)} findings"
            if findings
            else "It passes `loadstone check`"
        )
        answer.conclusion = f"The tree {entry.tree} now holds {count} result{'s' * (count != 1)}. {verdict}."


def _needs_search(plan: Plan) -> bool:
    return isinstance(plan.scenario, Server) and plan.scenario.qps is None


def _with_floors(result: Result, session: Session) -> Result:
    """An adopted run may have been judged without them."""
    if (
        result.valid
        and result.accuracy
        and (reasons := list(accuracy_reasons(result.accuracy, session.config.accuracy, session.workload.better)))
    ):
        return result.model_copy(update={"valid": False, "reasons": reasons})
    return result
