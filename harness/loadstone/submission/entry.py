"""Describes one model on one system for a tree. What cannot be detected is asked for, and never made up."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from loadstone.config.rules import Rules
from loadstone.config.submission import Submission
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.requirements import INTERACTIVE
from loadstone.rules.rounds import ROUNDS
from loadstone.rules.scenarios import SERVER
from loadstone.sdk.errors import InputError, suggest
from loadstone.submission.descriptions import (
    MEASUREMENT_FIELDS,
    NETWORK_FIELDS,
    OPTIONAL_FIELDS,
    PLACEHOLDER,
    REQUIRED_FIELDS,
    Measurements,
    SystemDescription,
    is_blank,
)
from loadstone.submission.detection import detect_measurements, detect_system
from loadstone.trial.messages import Workload

# A rehearsal uses these for the keys that the config leaves out.
_REHEARSAL_NAMES = {"submitter": "rehearsal", "system_name": "system", "status": "rdi"}
_NOT_STATED = "not stated"


class EntrySettings(Protocol):
    """Lists the only sections of a config that an entry depends on."""

    @property
    def rules(self) -> Rules | None: ...
    @property
    def submission(self) -> Submission: ...
    @property
    def model(self) -> object: ...


@dataclass(frozen=True, kw_only=True)
class Entry:
    tree: Path
    round: str
    division: str
    benchmark: str
    model: str
    system: SystemDescription
    measurements: Measurements
    derivation: str | None
    rehearsal: bool
    # Whether its Server run was held to the Interactive bounds.
    interactive: bool

    def folder_name(self, scenario: str) -> str:
        return INTERACTIVE.name if self.interactive and scenario == SERVER.name else scenario

    @property
    def submitter_folder(self) -> Path:
        return self.tree / self.division / self.system.submitter

    @property
    def results(self) -> Path:
        return self.submitter_folder / "results" / self.system.name / self.model

    @property
    def system_file(self) -> Path:
        return self.submitter_folder / "systems" / f"{self.system.name}.json"

    @property
    def config_file(self) -> Path:
        return self.submitter_folder / "src" / self.model / f"{self.system.name}.yaml"


def describe_entry(settings: EntrySettings, workload: Workload, tree: Path) -> Entry:
    """Join what is detected with what is stated, and refuse an entry that is ineligible or incomplete."""
    rules, options = settings.rules, settings.submission
    assert rules and rules.benchmark
    _check_eligible(rules.benchmark, rules, options, workload)
    system = _system_fields(rules.division, options, workload)
    detected = detect_measurements(workload, options.derivation, has_own_model=bool(settings.model))
    measurements = _with_stated(asdict(detected), options.measurements, "measurements")
    blank_system = [key for key in REQUIRED_FIELDS if is_blank(system[key])]
    blank_measurements = [key for key in MEASUREMENT_FIELDS if is_blank(measurements[key])]
    if not options.rehearsal:
        _ask_for_missing(options, {"system": blank_system, "measurements": blank_measurements})
    own_name = options.model_name or _folder_name(workload.model)
    return Entry(
        tree=tree,
        round=rules.round,
        division=rules.division,
        benchmark=rules.benchmark,
        model=rules.benchmark if rules.division == "closed" else own_name,
        system=SystemDescription(system | dict.fromkeys(blank_system, _NOT_STATED)),
        measurements=Measurements(**measurements | dict.fromkeys(blank_measurements, _NOT_STATED)),
        derivation=options.derivation,
        rehearsal=options.rehearsal,
        interactive=rules.interactive,
    )


def _check_eligible(benchmark: str, rules: Rules, options: Submission, workload: Workload) -> None:
    if ROUNDS[rules.round].old_layout:
        raise InputError(f"{rules.round} needs LoadGen 5, so its trees can be checked but not made. Use a later round.")
    if missing := [score.name for score in BENCHMARKS[benchmark].scores if score.name not in workload.metrics]:
        raise InputError(f"{benchmark} is scored by {missing[0]}, which this data set cannot give. Use labelled data.")
    if not (loadgen := version("mlcommons-loadgen")).startswith("6."):
        raise InputError(f"{rules.round} needs LoadGen 6, and this is {loadgen}. Install the one in constraints.txt.")
    first_node = workload.node_systems[0] if workload.node_systems else None
    if first_node and any(node and node["packages"] != first_node["packages"] for node in workload.node_systems):
        raise InputError(
            "the nodes run different library versions, and a description has room for one. Make them alike."
        )
    if rules.division == "closed" and not options.derivation and not options.rehearsal:
        raise InputError(
            f"closed {benchmark} must start from MLPerf's reference weights, and {workload.model} is not known to. "
            "Say in submission.derivation that it is the reference or how it was derived, or set rules.division: open."
        )


def _system_fields(division: str, options: Submission, workload: Workload) -> dict[str, str]:
    network_fields = NETWORK_FIELDS if workload.dispatch else ()
    empty = dict.fromkeys((*REQUIRED_FIELDS, *OPTIONAL_FIELDS, *network_fields), "")
    system = _with_stated(empty | detect_system(workload), options.system, "system")
    system |= {key: getattr(options, key) or stand_in for key, stand_in in _REHEARSAL_NAMES.items()}
    return system | {"division": division, "system_type": options.category}


def _with_stated(detected: dict[str, str], stated: Mapping[str, str], section: str) -> dict[str, str]:
    for key in stated:
        if key not in detected:
            raise InputError(f"submission.{section}: unknown field '{key}'. {suggest(key, detected)}")
    return detected | {key: value.strip() for key, value in stated.items()}


def _ask_for_missing(options: Submission, blank_fields: Mapping[str, list[str]]) -> None:
    """Refuse an entry that lacks a value, and show the YAML that would complete it."""
    lines = [f"  {key}: {PLACEHOLDER}" for key in _REHEARSAL_NAMES if not getattr(options, key)]
    for section, keys in blank_fields.items():
        if keys:
            lines += [f"  {section}:", *(f"    {key}: {PLACEHOLDER}" for key in keys)]
    if lines:
        advice = "these cannot be detected. Add them to the config, or try --rehearsal first:"
        raise InputError("\n".join([advice, "submission:", *lines]))


def _folder_name(model: str) -> str:
    """Make a folder's name from the last part of a model's name or path."""
    last_part = model.rstrip("/").rpartition("/")[2]
    return re.sub(r"[^\w.+-]+", "-", last_part, flags=re.ASCII).strip(".-") or "model"
