"""Checks a tree's layout, and hands each description and result in it to its own checks."""

from collections.abc import Callable
from pathlib import Path

from loadstone.rules.benchmarks import benchmark_of_model, benchmarks_in
from loadstone.rules.requirements import INTERACTIVE, ONLINE_SCENARIOS, Benchmark, SystemType
from loadstone.rules.rounds import ROUNDS, Round
from loadstone.rules.scenarios import LOADGEN_SCENARIOS, SERVER, Scenario
from loadstone.submission.audit_checks import check_audits
from loadstone.submission.description_checks import check_measurements, check_system
from loadstone.submission.descriptions import SystemDescription
from loadstone.submission.endpoints_checks import check_endpoints_result, is_endpoints_result
from loadstone.submission.findings import Finding, Findings
from loadstone.submission.layout import IGNORED_FILES, MODEL_MAPPING, REHEARSAL_MARK, measurements_file, part_of
from loadstone.submission.run_checks import check_runs
from loadstone.submission.submitted_result import SubmittedResult

_DIVISIONS = ("closed", "open", "network")
# A scenario's folder may have its name in any case.
_SCENARIO_FOLDERS = {scenario.name.lower(): scenario for scenario in (*LOADGEN_SCENARIOS, INTERACTIVE)}
_ENDPOINTS_FOLDERS = _SCENARIO_FOLDERS | {"online": SERVER}
_MOST_BYTES = 50 << 20
# A result's path is its division, submitter, `results`, system, model and scenario.
_RESULT_DEPTH = 6


def check_tree(
    tree: Path, chosen_round: str, warn: Callable[[Finding], None] = lambda _: None
) -> tuple[list[Finding], int]:
    """Return the findings and the number of results. `warn` gets what is amiss but leaves the tree valid."""
    findings = Findings(tree)
    if (tree / REHEARSAL_MARK).exists():
        fix = "Run `loadstone submit` without --rehearsal."
        findings.add("rehearsal", tree / REHEARSAL_MARK, "This is a rehearsal.", fix)
    for division in _DIVISIONS:
        for path in sorted((tree / division).rglob("*")):
            _check_file(path, tree, findings)
    count = 0
    for division in _DIVISIONS:
        for submitter in _folders(tree / division):
            count += _check_submitter(submitter, ROUNDS[chosen_round], findings)
    if not count:
        # It is probably not a tree at all, so its folders are not ours to judge.
        findings.add("empty", tree, "The tree holds no results.", "Name the folder that holds `open` or `closed`.")
        return findings.faults, count
    for folder in _folders(tree):
        if folder.name not in _DIVISIONS:
            # Only one with results in it would lose anything by being passed over.
            refuse = any(folder.glob("*/results"))
            fix = f"Keep only {', '.join(_DIVISIONS)} here."
            findings.add("layout", folder, "This is not a division.", fix, refuse=refuse)
    for warning in findings.warnings:
        warn(warning)
    return findings.faults, count


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("[!.]*") if path.is_dir())


def _check_file(path: Path, tree: Path, findings: Findings) -> None:
    parts = path.relative_to(tree).parts
    # This is the part under the submitter's folder, such as `results` or `src`.
    section = parts[2] if len(parts) > 2 else None
    is_hidden = path.name.startswith(".") and path.name not in IGNORED_FILES
    is_link = path.is_symlink()
    must_be_in_tree = section in (None, "results", "systems")
    if is_link and must_be_in_tree and not (path.exists() and path.resolve().is_relative_to(tree.resolve())):
        findings.add("stray_file", path, "It links to nothing in the tree.", "Put a copy in its place.")
    elif is_link or is_hidden or " " in path.name:
        # MLCommons publishes such names among code and systems. In a result they may hide or stand in for a log.
        refuse = section == "results" and (is_hidden or len(parts) > _RESULT_DEPTH)
        message = "Links, hidden files and names with spaces are not allowed."
        findings.add("stray_file", path, message, "Remove or rename it.", refuse=refuse)
    if not is_link and path.stat().st_size > _MOST_BYTES:
        findings.add("stray_file", path, "It is over 50 MiB.", "Keep it outside the tree.")


def _check_submitter(folder: Path, chosen_round: Round, findings: Findings) -> int:
    """Check all that one submitter has in one division, and return the number of results."""
    division = folder.parent.name
    source = folder / ("code" if chosen_round.old_layout else "src")
    if not any(source.glob("*")):
        fix = "Run `loadstone submit` again; it rewrites the tree from the full logs."
        findings.add("missing_file", source, "It must hold each model's code or config.", fix)
    if not _folders(folder / "results"):
        fix = "Remove this submitter's folder."
        findings.add("missing_file", folder / "results", "It holds no system's results.", fix)
    if division != "open" and not _has_calibration_document(folder):
        fix = "Describe the calibration, or say that there is none."
        findings.warn("missing_file", folder / "calibration.md", "No calibration document was found.", fix)
    model_mapping = {}
    if division == "open" and (folder / MODEL_MAPPING).exists():
        model_mapping = findings.read_object(folder / MODEL_MAPPING, may_be_empty=True)
    count = 0
    for system_folder in _folders(folder / "results"):
        system = check_system(folder / "systems" / f"{system_folder.name}.json", division, folder.name, findings)
        for model in _folders(system_folder):
            benchmark_name = benchmark_of_model(model.name, model_mapping, chosen_round.name)
            count += _check_model(model, benchmark_name, chosen_round, division, system, findings)
    return count


def _has_calibration_document(submitter: Path) -> bool:
    files = (*submitter.glob("*"), *submitter.glob("documentation/*"))
    return any(file.name.lower().startswith("calibration") for file in files)


def _check_model(
    model: Path, benchmark_name: str, chosen_round: Round, division: str, system: SystemDescription, findings: Findings
) -> int:
    """Check one model's results on one system, and return their number."""
    benchmark = benchmarks_in(chosen_round.name).get(benchmark_name)
    if not benchmark:
        fix = f"Rename it or, in the open division, map it in {MODEL_MAPPING} to a benchmark of {chosen_round.name}."
        findings.add("unknown_model", model, f"'{benchmark_name}' is no benchmark of {chosen_round.name}.", fix)
    present, fingerprints = [], set()
    for folder in _folders(model):
        by_endpoints = is_endpoints_result(folder)
        known_folders = _ENDPOINTS_FOLDERS if by_endpoints else _SCENARIO_FOLDERS
        if not (scenario := known_folders.get(folder.name.lower())):
            fix = f"Name it one of {', '.join(map(str, _SCENARIO_FOLDERS.values()))}."
            findings.add("layout", folder, "This is not a scenario.", fix)
            continue
        present.append(scenario)
        described_in = part_of(folder, "measurements", chosen_round)
        findings.require(described_in / "README.md")
        fingerprints.add(check_measurements(measurements_file(folder, chosen_round), findings))
        rules = benchmark.in_scenario(scenario) if benchmark else None
        result = SubmittedResult(folder, scenario, rules, chosen_round, division, system, findings)
        if by_endpoints:
            check_endpoints_result(result)
        else:
            findings.require(described_in / "user.conf")
            performance_log = check_runs(result)
            check_audits(result, performance_log)
    if len(fingerprints - {""}) > 1:
        findings.add("unpaired", model, "Its scenarios used different models or data.", "Submit them again, together.")
    if division != "open" and benchmark and system.system_type:
        _check_closed_scenarios(model, benchmark, system.system_type, present, findings)
    return len(present)


def _check_closed_scenarios(
    model: Path, benchmark: Benchmark, system_type: SystemType, present: list[Scenario], findings: Findings
) -> None:
    if not (needed := benchmark.closed_scenarios.get(system_type)):
        message = f"In this round, {model.name} is not a closed benchmark for {system_type} systems."
        findings.add("category", model, message, "Submit it on another type of system, or in the open division.")
        return
    missing = [scenario.name for scenario in needed if scenario not in present]
    online = ONLINE_SCENARIOS if system_type in benchmark.needs_online else ()
    if online and not any(scenario in present for scenario in online):
        missing.append(" or ".join(map(str, online)))
    for name in missing:
        findings.add("missing_scenario", model, f"The closed division needs {name} too.", "Run it, and add it.")
    for scenario in present:
        if scenario not in (*needed, *online):
            message = f"{scenario} is not one of its closed scenarios on {system_type} systems."
            findings.add("category", model, message, "Move that result to the open division.")
