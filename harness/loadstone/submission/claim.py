"""One result in a tree, and the checks that do not depend on which program made its load."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.submission import fields
from loadstone.submission.benchmarks import REQUIREMENTS, Requirements, Target
from loadstone.submission.findings import Findings


@dataclass(frozen=True)
class Claim:
    folder: Path
    scenario: str
    benchmark: str
    round: str
    division: str
    system: Mapping[str, Any]
    found: Findings

    @property
    def requirements(self) -> Requirements | None:
        known = REQUIREMENTS[self.round].get(self.benchmark)
        return known.interactive if known and known.interactive and self.scenario == "Interactive" else known

    @property
    def closed(self) -> bool:
        """The network division has the closed one's rules."""
        return self.division != "open"

    @property
    def runnable(self) -> bool:
        """Whether `submit` can make such a result."""
        return self.benchmark in BENCHMARKS

    @property
    def rerun(self) -> str:
        return "Run it again with `loadstone submit`." if self.runnable else "Run it again."

    def check_network_name(self, place: Path, name: object) -> None:
        if fields.is_network(self.system) and "Network SUT" not in str(name):
            message = "The system's logged name lacks `Network SUT`."
            self.found.add("network", place, message, "Run it over nodes, or remove is_network.")

    def check_token_times(self, place: Path, scenario: str, first_token_ns: float, per_token_ns: float) -> None:
        """Against the bounds of `scenario`. A time of 0 is one that was not logged."""
        if not self.requirements or self.requirements.token_bounds is None:
            return
        if not (bounds := self.requirements.token_bounds.get(scenario)):
            message = f"{self.benchmark} has no {self.scenario} scenario."
            self.found.add("settings", place, message, "Remove this result.")
            return
        for name, seconds, bound in (
            ("time to the first token", first_token_ns / 1e9, bounds.first_token),
            ("time for each token", per_token_ns / 1e9, bounds.per_token),
        ):
            if not 0 < seconds < bound:
                measured = f"{seconds:.4g} s" if seconds else "not logged"
                message = f"Its p99 {name} is {measured}, and must be under {bound:g} s."
                self.found.add("latency", place, message, "Run it again at a lower rate.")

    def check_coverage(self, place: Path, count: float) -> None:
        if self.requirements and count != (wanted := self.requirements.accuracy_samples):
            message = f"It covers {count:,.0f} samples, not {wanted:,}."
            self.found.add("sample_count", place, message, "Run it on the whole data set.")

    def check_score(self, place: Path, target: Target, score: float, *, refuse: bool = True) -> None:
        if self.closed and not target.least <= score <= target.most:
            miss = f"over {target.most:.8g}" if score > target.most else f"under {target.least:.8g}"
            fix = "Use a more accurate model, or the open division."
            self.found.add("accuracy", place, f"{target.name} is {score:.8g}, {miss}.", fix, refuse=refuse)

    def check_exhibits(self) -> None:
        name = self.requirements.exhibits if self.requirements else None
        # Published trees leave them out.
        if name and not any((folder := self.folder / "accuracy" / name).glob("*")):
            self.found.warn("missing_file", folder, f"It has no {name}.", "Add those that the round asks for.")
