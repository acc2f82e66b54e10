"""Checks one result's logs: performance, accuracy and compliance."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from loadstone.config.rules import BENCHMARKS, MIN_DURATION, PERCENTILES, SAMPLES_PER_QUERY, SEEDS
from loadstone.results.compliance import speed_reasons
from loadstone.results.figures import SCORE_KEYS
from loadstone.results.loadgen_logs import ACCURACY_LOG, DETAIL_LOG, SUMMARY_LOG, DetailLog
from loadstone.submission.findings import Findings
from loadstone.trial import AUDIT_SETTINGS

_RERUN = "Run it again with `loadstone submit`."
_MOST_LOG_BYTES = 10240
_METRICS = {"f1": r'\{"exact_match": [\d.]+, "f1": (\d+\.?\d*)\}', "top1": r"accuracy=(\d+\.?\d*)%"}
_RUN_FILES = {DETAIL_LOG, SUMMARY_LOG, ACCURACY_LOG, "mlperf_log_trace.json", "spl.txt"}
# On an edge system, a result may be a copy of one of these.
_DERIVED_FROM = {"MultiStream": ["SingleStream"], "Offline": ["SingleStream", "MultiStream"]}


@dataclass
class ResultCheck:
    folder: Path
    scenario: str
    benchmark: str
    round: str
    division: str
    system: Mapping[str, Any]
    found: Findings

    def run(self) -> None:
        reference = self._performance(self.folder / "performance/run_1")
        if reference and any(
            reference.values.get(f"effective_{key}") for test in AUDIT_SETTINGS.values() for key in test
        ):
            self.found.add("audit", self.folder / "performance", "It ran under an audit's settings.", _RERUN)
        self._accuracy(self.folder / "accuracy", reference)
        if self.division != "open" and self.benchmark in BENCHMARKS:
            for test in BENCHMARKS[self.benchmark].audits:
                self._audit(test, self.folder / test, reference)

    def _log(self, folder: Path, mode: str) -> DetailLog | None:
        self.found.require(folder / SUMMARY_LOG)
        if log := self.found.log(folder):
            sources = _DERIVED_FROM.get(self.scenario, []) if self.system.get("system_type") == "edge" else []
            scenario = self.scenario if self.scenario in SCORE_KEYS else "Server"
            for key, allowed in (("scenario", [scenario, *sources]), ("test_mode", [mode])):
                if (value := log.values.get(f"effective_{key}")) not in allowed:
                    self.found.add("wrong_log", folder, f"Its {key} is {value}, not {allowed[0]}.", _RERUN)
            for error in list(dict.fromkeys(log.errors))[:3]:
                self.found.add("log_error", folder, f"The detail log has an error: {error[:200]}.", _RERUN)
            if "is_network" in self.system and "Network SUT" not in str(log.values.get("sut_name")):
                self.found.add(
                    "network",
                    folder,
                    "The system's logged name lacks `Network SUT`.",
                    "Run it over nodes, or remove is_network.",
                )
        return log

    def _performance(self, folder: Path) -> DetailLog | None:
        for stray in sorted(path for path in folder.glob("*") if path.name not in _RUN_FILES):
            self.found.add("stray_file", stray, "A run's folder holds only LoadGen's logs.", "Remove it.")
        if not (log := self._log(folder, "PerformanceOnly")):
            return None
        values, summary = log.values, _text(folder / SUMMARY_LOG)
        if (
            values.get("result_validity") != "VALID"
            or values.get("early_stopping_met") is False
            or "INVALID" in summary
        ):
            self.found.add("invalid", folder, "LoadGen did not find this run valid.", _RERUN)
        elif summary and not re.search(
            rf"(?s)Scenario *: {re.escape(str(values.get('effective_scenario')))}\b.*Result is *: VALID", summary
        ):
            self.found.add("wrong_log", folder / SUMMARY_LOG, "It is not the summary of the run beside it.", _RERUN)
        if (seconds := min(_number(log, "effective_min_duration_ms"), log.last_ms) / 1000) < MIN_DURATION:
            self.found.add("too_short", folder, f"It needs {MIN_DURATION:g} s, and has {seconds:.4g}.", _RERUN)
        if any(values.get(f"effective_{key}") != seed for key, seed in asdict(SEEDS[self.round]).items()):
            self.found.add(
                "seeds",
                folder,
                f"Its seeds are not those of {self.round}.",
                f"Run it again with `rules: {self.round}`.",
            )
        if self.benchmark in BENCHMARKS:
            self._settings(folder, log)
        return log

    def _settings(self, folder: Path, log: DetailLog) -> None:
        benchmark, ran = BENCHMARKS[self.benchmark], str(log.values.get("effective_scenario"))
        counts = {
            "effective_performance_sample_count": benchmark.performance_samples,
            "qsl_reported_total_count": benchmark.samples,
        }
        if ran == "Offline" and self.division != "open":
            counts["effective_samples_per_query"] = benchmark.offline_samples
        for key, least in counts.items():
            if (count := _number(log, key)) < least:
                self.found.add(
                    "sample_count", folder, f"{key} is {count:,.0f}, under {least:,}.", "Run it on the whole data set."
                )
        exact = {"target_latency_percentile": PERCENTILES[ran] / 100} if ran in PERCENTILES else {}
        for key, wanted in (exact | ({"samples_per_query": SAMPLES_PER_QUERY} if ran == "MultiStream" else {})).items():
            if (value := _number(log, f"effective_{key}")) != wanted:
                self.found.add("settings", folder, f"{key} is {value:g}, not {wanted:g}.", _RERUN)
        bound = _number(log, "effective_target_latency_ns") / 1e9
        if (
            ran == "Server"
            and bound > benchmark.server_bound
            and (self.division != "open" or benchmark.bound_checked_in_open)
        ):
            self.found.add("settings", folder, f"Its bound is {bound:g} s, over {benchmark.server_bound:g}.", _RERUN)

    def _accuracy(self, folder: Path, reference: DetailLog | None) -> None:
        log = self._log(folder, "AccuracyOnly")
        if (
            log
            and reference
            and any(
                log.values.get(key) != reference.values.get(key)
                for key in ("qsl_reported_total_count", "loadgen_version")
            )
        ):
            self.found.add(
                "unpaired", folder, "Its data set's size or its LoadGen differs from the performance run's.", _RERUN
            )
        self._truncated_log(folder)
        if not self.found.require(folder / "accuracy.txt"):
            return
        if not re.search(r"(?m)^hash=[0-9a-f]{64}$", _text(folder / "accuracy.txt")):
            self.found.add(
                "hash", folder / "accuracy.txt", "It lacks the full log's hash.", "Add `hash=` and its SHA-256."
            )
        if not (benchmark := BENCHMARKS.get(self.benchmark)):
            return
        if (
            log
            and (
                count := min(_number(log, "effective_accuracy_sample_count"), _number(log, "qsl_reported_total_count"))
            )
            != benchmark.samples
        ):
            self.found.add(
                "sample_count",
                folder,
                f"It covers {count:,.0f} samples, not {benchmark.samples:,}.",
                "Run it on the whole data set.",
            )
        ((metric, floor),) = benchmark.floors.items()
        if (score := self._score(folder / "accuracy.txt")) is None:
            self.found.add(
                "metric", folder / "accuracy.txt", f"It has no {metric} in MLPerf's form.", "Score the full log again."
            )
        elif self.division != "open" and score < floor:
            self.found.add(
                "accuracy",
                folder,
                f"{metric} is {score:g}, under {floor:g}.",
                "Use a more accurate model, or the open division.",
            )

    def _truncated_log(self, folder: Path) -> None:
        if self.found.require(file := folder / ACCURACY_LOG):
            if file.stat().st_size > _MOST_LOG_BYTES:
                self.found.add(
                    "not_truncated",
                    file,
                    "It is over 10,240 bytes.",
                    "Truncate a copy, and keep the whole outside the tree.",
                )
            elif "qsl_idx" not in _text(file):
                self.found.add("no_replies", file, "It holds no replies.", _RERUN)

    def _audit(self, test: str, folder: Path, reference: DetailLog | None) -> None:
        if not folder.is_dir():
            self.found.add("audit", folder, f"This division needs {test}.", _RERUN)
            return
        log = self._performance(folder / "performance/run_1")
        if "TEST PASS" not in _text(folder / "verify_performance.txt"):
            self.found.add("audit", folder / "verify_performance.txt", "It does not say TEST PASS.", _RERUN)
        if log and not all(log.values.get(f"effective_{key}") for key in AUDIT_SETTINGS[test]):
            self.found.add("audit", folder, f"Its log shows that {test}'s settings were not in effect.", _RERUN)
        if log and reference and (ran := str(log.values.get("effective_scenario"))) in SCORE_KEYS:
            # The verification files are only text, so the scores are compared afresh.
            key, scale = SCORE_KEYS[ran]
            scores = [_number(run, key) / scale for run in (reference, log)]
            for reason in speed_reasons(test, ran, *scores) if all(scores) else ():
                self.found.add("audit", folder, reason.message, reason.fix)
        if test == "TEST01":
            self._truncated_log(folder / "accuracy")
            baseline, audited = (
                self._score(folder / f"accuracy/{name}_accuracy.txt") for name in ("baseline", "compliance")
            )
            alike = baseline and audited and abs(1 - baseline / audited) <= BENCHMARKS[self.benchmark].audit_tolerance
            if "TEST PASS" not in _text(folder / "verify_accuracy.txt").splitlines() and not alike:
                self.found.add("audit", folder, "Its replies neither match the accuracy run's nor score alike.", _RERUN)

    def _score(self, file: Path) -> float | None:
        match = re.search(f"(?m)^{_METRICS[next(iter(BENCHMARKS[self.benchmark].floors))]}", _text(file))
        return float(match[1]) if match else None


def _number(log: DetailLog, key: str) -> float:
    return value if isinstance(value := log.values.get(key), int | float) else 0


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
