"""Checks a tree's layout and descriptions, and hands each result to the checks of its runs."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from loadstone.config.scenarios import NAMES
from loadstone.rules.rounds import LATEST_ROUND, PAST_ROUNDS, SEEDS
from loadstone.submission import fields
from loadstone.submission.audit_checks import check_audits
from loadstone.submission.benchmarks import REQUIREMENTS, Requirements, benchmark_of
from loadstone.submission.claim import Claim
from loadstone.submission.endpoints_checks import check_endpoints_result, is_endpoints_result
from loadstone.submission.findings import Finding, Findings
from loadstone.submission.run_checks import OVERLOOKED, check_runs
from loadstone.trial.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log

REHEARSAL_MARK = "NOT_SUBMITTABLE.md"
_DIVISIONS = ("closed", "open", "network")
_SCENARIOS = {name.lower(): name for name in (*NAMES, "Interactive")}
_ONLINE = ("Server", "Interactive")
_MOST_BYTES = 50 << 20
# Division, submitter, `results`, system, model and scenario.
_RESULT_DEPTH = 6
_AGAIN = "Run `loadstone submit` again; it rewrites the tree from the full logs."


def round_of(log: DetailLog) -> str | None:
    rounds = {name: seeds.qsl_rng_seed for name, seeds in SEEDS.items()} | PAST_ROUNDS
    return next((name for name, seed in rounds.items() if log.values.get("effective_qsl_rng_seed") == seed), None)


def detect_round(tree: Path) -> str | None:
    """The round whose seeds most runs have. None if runs have seeds, and they are of no known round."""
    votes = Counter[str | None]()
    for file in sorted(tree.glob(f"*/*/results/*/*/*/performance/run_1/{DETAIL_LOG}")):
        if file.is_file() and "effective_qsl_rng_seed" in (log := read_detail_log(file.parent)).values:
            votes[round_of(log)] += 1
    return next((name for name, _ in votes.most_common() if name), None) if votes else LATEST_ROUND


def check_tree(
    tree: Path, chosen_round: str, warn: Callable[[Finding], None] = lambda _: None
) -> tuple[list[Finding], int]:
    """The findings, and the number of results. `warn` gets what is amiss but leaves the tree valid."""
    found = Findings(tree)
    if (tree / REHEARSAL_MARK).exists():
        found.add(
            "rehearsal", tree / REHEARSAL_MARK, "This is a rehearsal.", "Run `loadstone submit` without --rehearsal."
        )
    _check_files(tree, found)
    count = sum(_check_submitter(home, chosen_round, found) for name in _DIVISIONS for home in _folders(tree / name))
    if not count:
        # Probably not a tree at all, so its folders are not ours to judge.
        found.add("empty", tree, "The tree holds no results.", "Name the folder that holds `open` or `closed`.")
        return found.all, count
    for folder in _folders(tree):
        if folder.name not in _DIVISIONS:
            # Only one with results in it would lose anything by being passed over.
            refuse = any(folder.glob("*/results"))
            fix = f"Keep only {', '.join(_DIVISIONS)} here."
            found.add("layout", folder, "This is not a division.", fix, refuse=refuse)
    for warning in found.warnings:
        warn(warning)
    return found.all, count


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("[!.]*") if path.is_dir())


def _check_files(tree: Path, found: Findings) -> None:
    for path in (path for division in _DIVISIONS for path in sorted((tree / division).rglob("*"))):
        hidden = path.name.startswith(".") and path.name not in OVERLOOKED
        parts, link = path.relative_to(tree).parts, path.is_symlink()
        holds_results = len(parts) < 3 or parts[2] in ("results", "systems")
        if link and holds_results and not (path.exists() and path.resolve().is_relative_to(tree.resolve())):
            found.add("stray_file", path, "It links to nothing in the tree.", "Put a copy in its place.")
        elif link or hidden or " " in path.name:
            # MLCommons publishes such names among code and systems. In a result they may hide or stand in for a log.
            refuse = parts[2:3] == ("results",) and (hidden or len(parts) > _RESULT_DEPTH)
            message = "Links, hidden files and names with spaces are not allowed."
            found.add("stray_file", path, message, "Remove or rename it.", refuse=refuse)
        if not link and path.stat().st_size > _MOST_BYTES:
            found.add("stray_file", path, "It is over 50 MiB.", "Keep it outside the tree.")


def _check_submitter(home: Path, chosen_round: str, found: Findings) -> int:
    division, count = home.parent.name, 0
    if not any((home / "src").glob("*")):
        found.add("missing_file", home / "src", "It must hold each model's code or config.", _AGAIN)
    if not _folders(home / "results"):
        found.add("missing_file", home / "results", "It holds no system's results.", "Remove this submitter's folder.")
    if division != "open" and not any(
        file.name.lower().startswith("calibration") for file in (*home.glob("*"), *home.glob("documentation/*"))
    ):
        fix = "Describe the calibration, or say that there is none."
        found.warn("missing_file", home / "calibration.md", "No calibration document was found.", fix)
    mapping = {}
    if division == "open" and (file := home / "model_mapping.json").exists():
        mapping = found.json_object(file, may_be_empty=True)
    for system_folder in _folders(home / "results"):
        system = _check_system(home / "systems" / f"{system_folder.name}.json", found)
        for model in _folders(system_folder):
            benchmark = benchmark_of(model.name, mapping, chosen_round)
            count += _check_model(model, benchmark, chosen_round, division, system, found)
    return count


def _check_model(
    model: Path, benchmark: str, chosen_round: str, division: str, system: dict[str, Any], found: Findings
) -> int:
    if not (requirements := REQUIREMENTS[chosen_round].get(benchmark)):
        fix = f"Rename it or, in the open division, map it in model_mapping.json to a benchmark of {chosen_round}."
        found.add("unknown_model", model, f"'{benchmark}' is no benchmark of {chosen_round}.", fix)
    present, fingerprints = [], set()
    for folder in _folders(model):
        endpoints, name = is_endpoints_result(folder), folder.name.lower()
        if not (scenario := _SCENARIOS.get("server" if endpoints and name == "online" else name)):
            found.add("layout", folder, "This is not a scenario.", f"Name it one of {', '.join(_SCENARIOS.values())}.")
            continue
        present.append(scenario)
        fingerprints.add(str(_check_description(folder, found).get("fingerprints", "")))
        claim = Claim(folder, scenario, benchmark, chosen_round, division, system, found)
        if endpoints:
            check_endpoints_result(claim)
        else:
            found.require(folder / "user.conf")
            check_audits(claim, check_runs(claim))
    if len(fingerprints - {""}) > 1:
        found.add("unpaired", model, "Its scenarios used different models or data.", "Submit them again, together.")
    if division != "open" and requirements and (system_type := fields.system_type(system)):
        _check_scenarios(model, requirements, system_type, present, found)
    return len(present)


def _check_scenarios(
    model: Path, requirements: Requirements, system_type: str, present: list[str], found: Findings
) -> None:
    if not (needed := requirements.closed_scenarios(system_type)):
        message = f"In this round, {model.name} is not a closed benchmark for {system_type} systems."
        found.add("category", model, message, "Submit it on another type of system, or in the open division.")
        return
    missing = [scenario for scenario in needed if scenario not in present]
    optional = _ONLINE if system_type in requirements.online_types else ()
    if optional and not set(optional) & set(present):
        missing.append(" or ".join(optional))
    for scenario in missing:
        found.add("missing_scenario", model, f"The closed division needs {scenario} too.", "Run it, and add it.")
    for scenario in present:
        if scenario not in (*needed, *optional):
            message = f"{scenario} is not one of its closed scenarios on {system_type} systems."
            found.add("category", model, message, "Move that result to the open division.")


def _check_system(file: Path, found: Findings) -> dict[str, Any]:
    system, fix = found.json_object(file), "Correct it; for `loadstone submit`, under submission.system."
    if system:
        _check_filled("system", file, system, fields.REQUIRED, fix, found)
        for fault in _system_faults(system, file.parent.parent):
            found.add("system", file, fault, fix)
    return system


def _system_faults(system: dict[str, Any], home: Path) -> Iterator[str]:
    division = home.parent.name
    optional = fields.MAY_BE_EMPTY + (fields.NETWORK if system.get("is_network") or division == "network" else ())
    yield from (f"'{key}' is missing." for key in optional if key not in system)
    in_any_case = {
        "division": [division],
        "submitter": [home.name.lower()],
        "status": ["available", "preview", "rdi"],
    }
    for key, values in in_any_case.items():
        if system.get(key) and (not isinstance(system[key], str) or system[key].lower() not in values):
            yield f"'{key}' is {system[key]!r}, but must be the text {' or '.join(values)}."
    if system.get("system_type") and not fields.system_type(system):
        yield f"'system_type' is {system['system_type']!r}, but must be exactly {' or '.join(fields.SYSTEM_TYPES)}."
    if (network := system.get("is_network")) is not None:
        values = {"closed": ["false", ""], "network": ["true"]}.get(division, ["true", "false", ""])
        if not isinstance(network, str) or network.lower() not in values:
            yield f"'is_network' is {network!r}, but must be the text {' or '.join(filter(None, values))}."
    elif division == "network" and "is_network" in system:
        yield "'is_network' is null, but must be the text true."
    for key in ("number_of_nodes", "accelerators_per_node"):
        if system.get(key) and not str(system[key]).strip().isdecimal():
            yield f"'{key}' is {system[key]!r}, but must be a whole number."


def _check_description(folder: Path, found: Findings) -> dict[str, Any]:
    found.require(folder / "README.md")
    if measurements := found.json_object(file := folder / "measurements.json"):
        _check_filled("measurements", file, measurements, fields.MEASUREMENTS, "Fill it in.", found)
    return measurements


def _check_filled(
    code: str, file: Path, content: dict[str, Any], keys: tuple[str, ...], fix: str, found: Findings
) -> None:
    for key in keys:
        if fields.is_blank(value := content.get(key)):
            # MLCommons takes a space for an answer.
            found.add(code, file, f"'{key}' is missing or empty.", fix, refuse=not str(value).isspace())
