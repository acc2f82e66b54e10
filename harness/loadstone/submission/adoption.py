"""Earlier runs, and whether each belongs with the one that is planned."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from loadstone.analysis.verdict import trial_settings
from loadstone.machine.system import describe_system
from loadstone.sdk.errors import InputError
from loadstone.store.replacement import whole_copy
from loadstone.store.saved import read_records, read_saved
from loadstone.trial.loadgen_logs import ACCURACY_LOG, SUMMARY_LOG, read_detail_log
from loadstone.trial.result import Result
from loadstone.trial.spec import Trial

_ALWAYS = ("engine", "total_samples", "samples_per_query")
_WHEN_TIMED = ("seeds", "performance_samples", "percentile", "latency_bound_ms")
_this_machine = cache(describe_system)


@dataclass(frozen=True)
class Earlier:
    result: Result
    folder: Path
    root: Path
    system: dict[str, Any]

    def is_of(self, scenario: str, kind: str) -> bool:
        return (self.result.scenario, self.result.purpose or self.result.mode) == (scenario, kind)

    def objection(self, outline: Trial, fingerprints: Mapping[str, str | None]) -> str | None:
        result, wanted = self.result, trial_settings(outline)
        if not (result.valid and self._is_whole):
            return "is invalid or incomplete"
        if result.settings.get("traced"):
            return "was traced, which slows a run"
        for name, digest in fingerprints.items():
            if result.fingerprints.get(name) != digest:
                return f"used another {name}"
        if _identity(self.system) != _identity(_this_machine()):
            return "ran on another machine, or with other library versions"
        if _nodes(result.settings) != _nodes(wanted):
            return "ran on other nodes"
        timed = result.mode == "performance"
        for key in (*_ALWAYS, *(_WHEN_TIMED if timed else ()), *(["qps"] if timed and wanted.get("qps") else [])):
            if result.settings.get(key) != wanted.get(key):
                return f"has {key} {result.settings.get(key)}, not {wanted.get(key)}"
        for key in ("min_duration_s", "min_queries") if timed else ():
            if result.settings[key] < wanted[key]:
                return f"has {key} {result.settings[key]:g}, under {wanted[key]:g}"
        return None

    @cached_property
    def _is_whole(self) -> bool:
        """Whether its records can be read, and its logs are all there to their ends."""
        try:
            read_records(self.folder)
            detail, summary = read_detail_log(self.folder), (self.folder / SUMMARY_LOG).read_bytes()
            with (self.folder / ACCURACY_LOG).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 8))
                closed = log.read().rstrip().endswith(b"]")
        except (InputError, OSError):
            return False
        judged = self.result.mode == "accuracy" or "result_validity" in detail.values
        return closed and judged and bool(detail.values) and not detail.errors and b"encountered" in summary[-200:]


def earlier_runs(root: Path) -> list[Earlier]:
    """Found by looking, since the summary of a killed command may not list them."""
    system, runs = read_saved(root).system, []
    for file in sorted(whole_copy(root).glob("*/*/result.json"), reverse=True):
        with suppress(OSError, ValueError):
            result = Result.model_validate_json(file.read_bytes())
            if file.parent.parent.name != "trials" or result.audit:
                runs.append(Earlier(result, file.parent, root, system))
    return runs


def _identity(system: Mapping[str, Any]) -> object:
    return [system.get(key) for key in ("cpu", "packages")], [gpu["name"] for gpu in system.get("gpus", ())]


def _nodes(settings: Mapping[str, Any]) -> object:
    return {
        key: value for key, value in settings.get("dispatch", {}).items() if key not in ("max_in_flight", "timeout_s")
    }
