"""Finds earlier runs, and decides whether each can stand in for a run that is planned."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from loadstone.analysis.verdict import trial_settings
from loadstone.config.bounds import BOUNDED_FIGURES
from loadstone.machine.system import describe_system
from loadstone.sdk.errors import InputError
from loadstone.store.replacement import whole_copy
from loadstone.store.saved import read_records, read_saved
from loadstone.trial.loadgen_logs import ACCURACY_LOG, SUMMARY_LOG, read_detail_log
from loadstone.trial.result import Result
from loadstone.trial.spec import Trial

# An earlier run must have the same values of these settings.
_SAME_IN_ANY_RUN = ("engine", "total_samples", "samples_per_query")
_SAME_IN_TIMED_RUN = (
    "seeds",
    "performance_samples",
    "percentile",
    *(f"{figure}_bound_ms" for figure in BOUNDED_FIGURES),
)
# A timed run may be longer than the one that is planned.
_AT_LEAST_IN_TIMED_RUN = ("min_duration_s", "min_queries")


@dataclass(frozen=True)
class _Machine:
    """Holds what two machines must share for their runs to belong together."""

    cpu: object
    packages: object
    gpu_names: list[str]


@dataclass(frozen=True)
class Earlier:
    """Holds a run that an earlier command made."""

    result: Result
    folder: Path
    # The result folder of that command.
    root: Path
    machine: _Machine

    def is_of(self, scenario: str, kind: str) -> bool:
        """Say whether it ran this scenario, in this mode or compliance test."""
        return (self.result.scenario, self.result.purpose or self.result.mode) == (scenario, kind)

    def objection(self, outline: Trial, fingerprints: Mapping[str, str | None]) -> str | None:
        """Say why it cannot stand in for the planned trial, or return None if it can."""
        if not (self.result.valid and self._is_whole):
            return "is invalid or incomplete"
        if self.result.settings.get("traced"):
            return "was traced, which slows a run"
        for name, digest in fingerprints.items():
            if self.result.fingerprints.get(name) != digest:
                return f"used another {name}"
        if self.machine != _this_machine():
            return "ran on another machine, or with other library versions"
        return self._settings_objection(outline)

    def _settings_objection(self, outline: Trial) -> str | None:
        used, wanted = self.result.settings, trial_settings(outline)
        if _node_identity(used.get("dispatch")) != _node_identity(wanted.get("dispatch")):
            return "ran on other nodes"
        timed = self.result.mode == "performance"
        same = list(_SAME_IN_ANY_RUN)
        if timed:
            same += _SAME_IN_TIMED_RUN
            if wanted.get("qps"):
                same.append("qps")
        for key in same:
            if used.get(key) != wanted.get(key):
                return f"has {key} {used.get(key)}, not {wanted.get(key)}"
        if timed:
            for key in _AT_LEAST_IN_TIMED_RUN:
                if used[key] < wanted[key]:
                    return f"has {key} {used[key]:g}, under {wanted[key]:g}"
        return None

    @cached_property
    def _is_whole(self) -> bool:
        """Say whether its records can be read, and its logs are all there to their ends."""
        try:
            read_records(self.folder)
            detail = read_detail_log(self.folder)
            summary = (self.folder / SUMMARY_LOG).read_bytes()
            with (self.folder / ACCURACY_LOG).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 8))
                replies_end = log.read().rstrip().endswith(b"]")
        except (InputError, OSError):
            return False
        judged = self.result.mode == "accuracy" or "result_validity" in detail.values
        # LoadGen ends a summary by saying which warnings and errors it "encountered".
        summary_ends = b"encountered" in summary[-200:]
        return replies_end and summary_ends and judged and bool(detail.values) and not detail.errors


def earlier_runs(root: Path) -> list[Earlier]:
    """Search a result folder for runs, since the summary of a killed command may not list them."""
    machine = _machine_of(read_saved(root).system)
    runs = []
    for file in sorted(whole_copy(root).glob("*/*/result.json"), reverse=True):
        with suppress(OSError, ValueError):
            result = Result.model_validate_json(file.read_bytes())
            # Of the trials, only a compliance test is a run that a submission needs.
            if file.parent.parent.name != "trials" or result.audit:
                runs.append(Earlier(result, file.parent, root, machine))
    return runs


def _machine_of(system: Mapping[str, Any]) -> _Machine:
    """Read the content of a system.json, which may lack any key."""
    return _Machine(system.get("cpu"), system.get("packages"), [gpu["name"] for gpu in system.get("gpus", ())])


@cache
def _this_machine() -> _Machine:
    return _machine_of(describe_system())


def _node_identity(dispatch: object) -> dict[str, object]:
    """Keep the dispatch settings that say which nodes were used, and how they were spoken to."""
    if not isinstance(dispatch, dict):
        return {}
    return {key: value for key, value in dispatch.items() if key not in ("max_in_flight", "timeout_s")}
