"""Writes one scenario's folder of a tree from its finished runs."""

import hashlib
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from loadstone.rules.audits import PASSED
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.requirements import INTERACTIVE, RunnableBenchmark
from loadstone.rules.scenarios import LOADGEN_SCENARIOS
from loadstone.submission.entry import Entry
from loadstone.toolkit.files import write_json
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DETAIL_LOG, SUMMARY_LOG
from loadstone.trial.result import Result

# A truncated accuracy log keeps this much of each end.
_KEPT_BYTES = 4096
# This matches what `write_scenario` writes. Anything else under an entry's results is the user's.
WRITTEN_FILE = re.compile(
    rf"\.?({'|'.join(map(str, (*LOADGEN_SCENARIOS, INTERACTIVE)))})/"
    r"(measurements\.json|user\.conf|README\.md|TEST\d+/verify_(performance|accuracy)\.txt"
    r"|(TEST\d+/)?(performance/run_1|accuracy)/"
    r"(mlperf_log_(detail\.txt|summary\.txt|accuracy\.json)|(baseline_|compliance_)?accuracy\.txt))"
)


def write_scenario(entry: Entry, folder: Path, runs: Mapping[str, tuple[Result, Path]]) -> None:
    """Fill the folder. `runs` has the result and the folder of each mode and compliance test."""
    benchmark = BENCHMARKS[entry.benchmark]
    timed, timed_run = runs["performance"]
    scored, scored_run = runs["accuracy"]
    _copy_logs(timed_run, folder / "performance/run_1")
    _copy_logs(scored_run, folder / "accuracy")
    _write_accuracy(scored_run, folder / "accuracy", _accuracy_line(benchmark, scored.accuracy or {}, scored))
    measurements = asdict(entry.measurements) | {"fingerprints": fingerprints_text(timed.fingerprints)}
    write_json(folder / "measurements.json", measurements)
    (folder / "user.conf").write_text(_user_conf(benchmark.name_in_conf(folder.name == INTERACTIVE.name), timed))
    (folder / "README.md").write_text(_readme(entry, timed.scenario))
    for test in runs.keys() - {"accuracy", "performance"}:
        _write_audit(benchmark, *runs[test], folder / test)


def fingerprints_text(fingerprints: Mapping[str, str | None]) -> str:
    return f"model {fingerprints.get('model')}, data set {fingerprints.get('dataset')}"


def _readme(entry: Entry, scenario: str) -> str:
    caveat = "This is a rehearsal, and not submittable.\n\n" if entry.rehearsal else ""
    config = entry.config_file.relative_to(entry.submitter_folder)
    user_conf = entry.results.relative_to(entry.submitter_folder) / entry.folder_name(scenario) / "user.conf"
    variant = ""
    if INTERACTIVE in (BENCHMARKS[entry.benchmark].token_bounds or {}):
        # Server and Interactive share one config.
        variant = f" --set rules.interactive={str(entry.folder_name(scenario) == INTERACTIVE.name).lower()}"
    return (
        f"# {entry.model}, {entry.folder_name(scenario)}\n\n{caveat}"
        "Measured with Loadstone. To reproduce it, correct the paths in the config, and from the submitter's folder "
        f"run:\n\n    loadstone run {config} --scenario {scenario} --mode both --user-conf {user_conf}{variant}\n"
    )


def _write_audit(benchmark: RunnableBenchmark, result: Result, run: Path, folder: Path) -> None:
    figures = result.audit or {}
    if result.purpose == "TEST06":
        _write_accuracy(run, folder / "accuracy", "")
        # Only a test that passed comes here.
        first_token = "Skipped" if figures["other_first_token"] is None else "True"
        checks = f"First token check pass: {first_token}\nEOS check pass: True\nSample length check pass: True\n"
        (folder / "verify_accuracy.txt").write_text(f"{checks}TEST06 verification complete\n")
        return
    _copy_logs(run, folder / "performance/run_1")
    test_score = result.score.value if result.score else None
    scores = f"reference score = {figures['reference_score']}\ntest score = {test_score}\n"
    (folder / "verify_performance.txt").write_text(f"{scores}{PASSED}\n")
    if result.purpose != "TEST01":
        return
    _write_accuracy(run, folder / "accuracy", "")
    counts = f"sampled replies = {figures['sampled']}\nmismatched = {figures['mismatched']}\n"
    verdict = "TEST FAIL" if figures["mismatched"] else PASSED
    (folder / "verify_accuracy.txt").write_text(f"{counts}{verdict}\n")
    if figures["mismatched"]:
        # MLCommons' checker then compares these two scores.
        for name in ("baseline", "compliance"):
            (folder / f"accuracy/{name}_accuracy.txt").write_text(_accuracy_line(benchmark, figures[name], result))


def _copy_logs(run: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (DETAIL_LOG, SUMMARY_LOG):
        shutil.copyfile(run / name, folder / name)


def _write_accuracy(run: Path, folder: Path, line: str) -> None:
    """Write the two ends of the accuracy log, and an accuracy.txt with this line and the hash of the whole log."""
    folder.mkdir(parents=True, exist_ok=True)
    with (run / ACCURACY_LOG).open("rb") as log:
        digest = hashlib.file_digest(log, "sha256").hexdigest()
        size = log.tell()
        log.seek(0)
        kept = log.read(_KEPT_BYTES)
        if size >= _KEPT_BYTES:
            log.seek(size - _KEPT_BYTES)
            kept += b"\n\n...\n\n" + log.read()
    (folder / ACCURACY_LOG).write_bytes(kept)
    (folder / "accuracy.txt").write_text(f"{line}\nhash={digest}\n")


def _accuracy_line(benchmark: RunnableBenchmark, scores: Mapping[str, float], result: Result) -> str:
    total = round(result.settings["total_samples"] * scores["coverage"] / 100)
    return benchmark.scores_line(scores, total) + "\n"


def _user_conf(model: str, result: Result) -> str:
    settings = result.settings
    values = {
        "target_qps": settings.get("qps") or settings.get("expected_qps"),
        "target_latency": settings["expected_latency_ms"] or settings["latency_bound_ms"],
        "ttft_latency": settings.get("ttft_bound_ms"),
        "tpot_latency": settings.get("tpot_bound_ms"),
        "min_duration": round(settings["min_duration_s"] * 1000),
        "min_query_count": settings["min_queries"],
        "performance_sample_count_override": settings["performance_samples"],
    }
    return "".join(f"{model}.{result.scenario}.{key} = {value:.10g}\n" for key, value in values.items() if value)
