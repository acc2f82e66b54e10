"""Checks a tree's layout and descriptions, and hands each result to the run checks."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadstone.config.rules import BENCHMARKS, LATEST_ROUND, SEEDS
from loadstone.config.scenarios import NAMES, scenario_name
from loadstone.results.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log
from loadstone.submission import fields
from loadstone.submission.findings import Finding, Findings
from loadstone.submission.run_checks import ResultCheck

REHEARSAL_MARK = "NOT_SUBMITTABLE.md"
_DIVISIONS = ("closed", "open", "network")
_MOST_BYTES = 50e6
_AGAIN = "Run `loadstone submit` again; it rewrites the tree from the full logs."


def round_of(log: DetailLog) -> str | None:
    return next(
        (name for name, seeds in SEEDS.items() if log.values.get("effective_qsl_rng_seed") == seeds.qsl_rng_seed), None
    )


def detect_round(tree: Path) -> str:
    """By the first run that has a known round's seeds."""
    files = sorted(file for file in tree.glob(f"*/*/results/*/*/*/performance/*/{DETAIL_LOG}") if file.is_file())
    return next(filter(None, (round_of(read_detail_log(file.parent)) for file in files)), LATEST_ROUND)


def check_tree(tree: Path, chosen_round: str) -> tuple[list[Finding], int]:
    """The findings, and the number of results."""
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
            found.add("layout", folder, "This is not a division.", f"Keep only {', '.join(_DIVISIONS)} here.")
    return found.all, count


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("[!.]*") if path.is_dir())


def _check_files(tree: Path, found: Findings) -> None:
    for path in (path for division in _DIVISIONS for path in sorted((tree / division).rglob("*"))):
        if path.is_symlink() or path.name.startswith(".") or " " in path.name:
            found.add(
                "stray_file", path, "Links, hidden files and names with spaces are not allowed.", "Remove or rename it."
            )
        elif path.stat().st_size > _MOST_BYTES:
            found.add("stray_file", path, "It is over 50 MB.", "Keep it outside the tree.")


def _check_submitter(home: Path, chosen_round: str, found: Findings) -> int:
    division, count = home.parent.name, 0
    if not any((home / "src").glob("*/*")):
        found.add("missing_file", home / "src", "It must hold each model's code or config.", _AGAIN)
    if division != "open" and not any(
        (home / name).is_file() for name in ("calibration.md", "documentation/calibration.md")
    ):
        found.add(
            "missing_file",
            home / "calibration.md",
            "It is missing.",
            "Describe the calibration, or say that there is none.",
        )
    mapping = _read(home / "model_mapping.json", found) if (home / "model_mapping.json").exists() else {}
    for system_folder in _folders(home / "results"):
        system = _check_system(home / "systems" / f"{system_folder.name}.json", found)
        for model in _folders(system_folder):
            benchmark = _benchmark(model, mapping if division == "open" else {}, found)
            present, fingerprints = [], set()
            for folder in _folders(model):
                if (scenario := scenario_name(folder.name)) not in (*NAMES, "Interactive", "interactive"):
                    found.add("layout", folder, "This is not a scenario.", f"Name it one of {', '.join(NAMES)}.")
                    continue
                present.append(scenario)
                fingerprints.add(str(_check_description(folder, found).get("fingerprints", "")))
                ResultCheck(folder, scenario, benchmark, chosen_round, division, system, found).run()
            count += len(present)
            if len(fingerprints - {""}) > 1:
                found.add(
                    "unpaired", model, "Its scenarios used different models or data.", "Submit them again, together."
                )
            if division != "open" and benchmark in BENCHMARKS:
                _check_scenarios(model, benchmark, present, system, found)
    return count


def _benchmark(model: Path, mapping: dict[str, Any], found: Findings) -> str:
    name = str(mapping.get(model.name, model.name))
    implied = next((known for known in ("bert-99.9", "bert-99", "resnet") if known in name), None)
    if name not in BENCHMARKS and (not implied or model.name in mapping):
        found.add(
            "unknown_model",
            model,
            f"'{name}' is none of {', '.join(BENCHMARKS)}, so its counts and accuracy were not checked.",
            "Map it in model_mapping.json or, for another benchmark, rely on MLCommons' checker.",
        )
        return name
    return implied or name


def _check_scenarios(model: Path, benchmark: str, present: list[str], system: dict[str, Any], found: Findings) -> None:
    if "datacenter" in str(system.get("system_type")):
        found.add(
            "category",
            model,
            f"Closed {benchmark} is an edge benchmark in this round.",
            "Submit it as edge, or in the open division.",
        )
    for scenario in BENCHMARKS[benchmark].closed_scenarios:
        if scenario not in present:
            found.add("missing_scenario", model, f"The closed division needs {scenario} too.", _AGAIN)


def _check_system(file: Path, found: Findings) -> dict[str, Any]:
    system = _read(file, found)
    for fault in _system_faults(system, file.parent.parent) if system else ():
        found.add("system", file, fault, "Correct it; for `loadstone submit`, under submission.system.")
    return system


def _system_faults(system: dict[str, Any], home: Path) -> Iterator[str]:
    yield from (f"'{key}' is missing or empty." for key in fields.REQUIRED if fields.is_blank(system.get(key)))
    optional = fields.MAY_BE_EMPTY + (fields.NETWORK if "is_network" in system or home.parent.name == "network" else ())
    yield from (f"'{key}' is missing." for key in optional if key not in system)
    allowed = {
        "division": [home.parent.name],
        "submitter": [home.name.lower()],
        "status": ["available", "preview", "rdi"],
        "system_type": ["edge", "datacenter", "datacenter,edge", "edge,datacenter"],
        "is_network": ["true"],
    }
    for key, values in allowed.items():
        if system.get(key) and (not isinstance(system[key], str) or system[key].lower() not in values):
            yield f"'{key}' is {system[key]!r}, but must be the text {' or '.join(values)}."
    for key in ("number_of_nodes", "accelerators_per_node"):
        if system.get(key) and not str(system[key]).isdecimal():
            yield f"'{key}' is {system[key]!r}, but must be a whole number."


def _check_description(folder: Path, found: Findings) -> dict[str, Any]:
    found.require(folder / "README.md", folder / "user.conf")
    measurements = _read(folder / "measurements.json", found)
    for key in fields.MEASUREMENTS if measurements else ():
        if fields.is_blank(measurements.get(key)):
            found.add("measurements", folder / "measurements.json", f"'{key}' is missing or empty.", "Fill it in.")
    return measurements


def _read(file: Path, found: Findings) -> dict[str, Any]:
    if not found.require(file):
        return {}
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())
        if not content.keys():
            raise ValueError("it has no keys")
        return content
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        found.add("unreadable", file, f"It is not a JSON object with fields ({error}).", _AGAIN)
        return {}
