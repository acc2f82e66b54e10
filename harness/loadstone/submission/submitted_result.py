"""Holds one result of a tree, with the checks that do not depend on which program made its load."""

from dataclasses import dataclass
from pathlib import Path

from loadstone.rules.requirements import Benchmark, RunnableBenchmark, ScoreRule
from loadstone.rules.rounds import Round
from loadstone.rules.scenarios import Scenario
from loadstone.submission.descriptions import SystemDescription
from loadstone.submission.findings import Findings
from loadstone.submission.layout import part_of


@dataclass(frozen=True)
class SubmittedResult:
    folder: Path
    scenario: Scenario
    # These are its rules in this scenario. They are None if the model stands for no benchmark of the round.
    benchmark: Benchmark | None
    round: Round
    division: str
    system: SystemDescription
    findings: Findings

    @property
    def closed(self) -> bool:
        """Say whether the closed division's rules apply, as they do in the network division too."""
        return self.division != "open"

    @property
    def strict(self) -> bool:
        """Say whether to refuse the lapses that MLCommons has let pass in other benchmarks' published results."""
        return self.benchmark is not None and self.benchmark.strict

    @property
    def rerun_advice(self) -> str:
        can_submit = isinstance(self.benchmark, RunnableBenchmark) and not self.round.old_layout
        return "Run it again with `loadstone submit`." if can_submit else "Run it again."

    def audit_folder(self, test: str) -> Path:
        return part_of(self.folder, "compliance", self.round) / test

    def check_network_name(self, place: Path, name: object) -> None:
        if self.system.is_network and "Network SUT" not in str(name):
            message = "The system's logged name lacks `Network SUT`."
            self.findings.add("network", place, message, "Run it over nodes, or remove is_network.")

    def check_token_times(self, place: Path, scenario: Scenario, first_token_ns: float, per_token_ns: float) -> None:
        """Hold the times to the bounds of `scenario`. A time of 0 is one that was not logged."""
        if not self.benchmark or self.benchmark.token_bounds is None:
            return
        if not (bounds := self.benchmark.token_bounds.get(scenario)):
            message = f"{self.benchmark.name} has no {self.scenario} scenario."
            self.findings.add("settings", place, message, "Remove this result.")
            return
        for name, seconds, bound in (
            ("time to the first token", first_token_ns / 1e9, bounds.first_token),
            ("time for each token", per_token_ns / 1e9, bounds.per_token),
        ):
            if not 0 < seconds < bound:
                measured = f"{seconds:.4g} s" if seconds else "not logged"
                message = f"Its p99 {name} is {measured}, and must be under {bound:g} s."
                self.findings.add("latency", place, message, "Run it again at a lower rate.")

    def check_coverage(self, place: Path, count: float) -> None:
        if self.benchmark and count != self.benchmark.samples:
            message = f"It covers {count:,.0f} samples, not {self.benchmark.samples:,}."
            self.findings.add("sample_count", place, message, "Run it on the whole data set.")

    def check_score(self, place: Path, rule: ScoreRule, score: float, *, refuse: bool = True) -> None:
        if self.closed and not rule.least <= score <= rule.most:
            miss = f"over {rule.most:.8g}" if score > rule.most else f"under {rule.least:.8g}"
            fix = "Use a more accurate model, or the open division."
            self.findings.add("accuracy", place, f"{rule.name} is {score:.8g}, {miss}.", fix, refuse=refuse)

    def check_media(self) -> None:
        if not self.benchmark or not self.benchmark.media_folder:
            return
        folder = self.folder / "accuracy" / self.benchmark.media_folder
        if not any(folder.glob("*")):
            # This is only a warning, because published trees leave them out.
            fix = "Add those that the round asks for."
            self.findings.warn("missing_file", folder, f"It has no {folder.name}.", fix)
