"""Writes an entry's finished runs into a tree, beside whatever else it holds."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loadstone.config.scenarios import NAMES
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.sdk.errors import InputError, RunError
from loadstone.store.claim import claimed
from loadstone.store.layout import final_name
from loadstone.submission import fields
from loadstone.submission.checker import REHEARSAL_MARK, round_of
from loadstone.submission.entry import Entry
from loadstone.toolkit.files import files_under, link_whole, write_json, write_whole
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.loadgen_logs import ACCURACY_LOG, DETAIL_LOG, SUMMARY_LOG, read_detail_log
from loadstone.trial.result import Result

# For each scenario and mode or test, its result and its folder.
Runs = Mapping[tuple[str, str], tuple[Result, Path]]
_KEPT_BYTES = 4096
_PASS = "TEST PASS\n"
# Another entry's command holds the tree only while it writes there.
_PATIENCE_SECONDS = 60
# What `_write_scenario` writes. Anything else under an entry's results is the user's.
_OWN_FILE = re.compile(
    rf"\.?({'|'.join(NAMES)})/(measurements\.json|user\.conf|README\.md|TEST\d+/verify_(performance|accuracy)\.txt"
    r"|(TEST\d+/)?(performance/run_1|accuracy)/"
    r"(mlperf_log_(detail\.txt|summary\.txt|accuracy\.json)|(baseline_|compliance_)?accuracy\.txt))"
)


def check_room(entry: Entry, fingerprints: Mapping[str, str | None], *, overwrite: bool) -> None:
    """Refuse, before any run, a tree that this entry could not join."""
    tree, elsewhere = entry.tree, "Choose another --tree"
    if not next(place for place in (tree, *tree.parents) if place.exists()).is_dir():
        raise InputError(f"{tree} is not a folder. {elsewhere}.")
    if _workshop(entry).exists():
        with _holding(entry):
            _tidy(entry)
    logs = list(tree.glob(f"*/*/results/*/*/*/performance/run_1/{DETAIL_LOG}"))
    if logs and (tree / REHEARSAL_MARK).exists() != entry.rehearsal:
        raise InputError(f"rehearsals and real results cannot share {tree}. {elsewhere}.")
    if logs and (theirs := round_of(read_detail_log(logs[0].parent))) != entry.round:
        raise InputError(f"{tree} is of the round {theirs or 'of other seeds'}, not {entry.round}. {elsewhere}.")
    if (mapped := _read(entry.home / "model_mapping.json").get(entry.model, entry.benchmark)) != entry.benchmark:
        raise InputError(f"in {tree}, the model {entry.model} stands for {mapped}. Set another submission.model_name.")
    described = _read(_system_file(entry))
    changed = [key for key, value in described.items() if key not in fields.SOFTWARE and entry.system.get(key) != value]
    if changed and not overwrite:
        raise InputError(
            f"{_system_file(entry)} describes a system of another {changed[0]}. Set another submission.system_name."
        )
    for file in entry.results.glob("*/measurements.json"):
        if _read(file).get("fingerprints") != _digests(fingerprints) and not overwrite:
            raise InputError(
                f"{file.parent} holds results of another model or data set. Set another "
                f"submission.model_name, or add --overwrite."
            )


def write_tree(entry: Entry, runs: Runs, config: Path, *, afresh: bool) -> None:
    """With `afresh`, the entry's earlier scenarios go too, since their full logs do."""
    with _holding(entry), uninterrupted():
        source = Path("src", entry.model, f"{entry.system['system_name']}.yaml")
        draft, earlier = _workshop(entry) / "new", _workshop(entry) / "old"
        _tidy(entry)
        try:
            _draft_results(entry, draft, runs, source, afresh)
            _describe(entry, config, source)
            entry.results.parent.mkdir(parents=True, exist_ok=True)
            if entry.results.exists():
                entry.results.rename(earlier)
            draft.rename(entry.results)
        finally:
            _tidy(entry)


@contextmanager
def _holding(entry: Entry) -> Iterator[None]:
    try:
        with claimed(entry.tree, _PATIENCE_SECONDS):
            yield
    except OSError as error:
        raise RunError(
            f"cannot write to {entry.tree}: {error.strerror or error}. Mend that; the same command then resumes."
        ) from error


def _workshop(entry: Entry) -> Path:
    """Where the entry's results are built, so that the tree never holds half of them. Checkers do not look there."""
    return entry.tree / f".partial-{'-'.join(entry.results.relative_to(entry.tree).parts)}"


def _tidy(entry: Entry) -> None:
    """Clear the workshop, after putting back any earlier results that nothing took the place of."""
    if (earlier := _workshop(entry) / "old").exists() and not entry.results.exists():
        entry.results.parent.mkdir(parents=True, exist_ok=True)
        earlier.rename(entry.results)
    shutil.rmtree(_workshop(entry), ignore_errors=True)


def _draft_results(entry: Entry, draft: Path, runs: Runs, source: Path, afresh: bool) -> None:
    scenarios = list(dict.fromkeys(scenario for scenario, _ in runs))
    for scenario in scenarios:
        its_runs = {kind: run for (name, kind), run in runs.items() if name == scenario}
        _write_scenario(entry, draft / scenario, its_runs, source)
    for file in files_under(entry.results):
        replaced = afresh or file.parts[0].removeprefix(".") in scenarios
        if not (replaced and _OWN_FILE.fullmatch(file.as_posix())):
            link_whole(entry.results / file, draft / file)


def _describe(entry: Entry, config: Path, source: Path) -> None:
    """Write the files that lie outside the entry's results."""
    for folder in ("systems", f"src/{entry.model}"):
        (entry.home / folder).mkdir(parents=True, exist_ok=True)
    if entry.rehearsal:
        (entry.tree / REHEARSAL_MARK).write_text(
            "This tree is a rehearsal. Its runs may be short, and its data partial.\n"
        )
    _write_system(entry)
    source = Path("src", entry.model, f"{entry.system['system_name']}.yaml")
    write_whole(entry.home / source, config.read_bytes())
    if entry.division == "open":
        mapping = entry.home / "model_mapping.json"
        write_json(mapping, _read(mapping) | {entry.model: entry.benchmark})
    else:
        _note_calibration(entry)
    # A hidden draft that a killed command left would fail the check.
    for place in (entry.home, entry.home / "systems", (entry.home / source).parent):
        for draft in place.glob(".*.partial"):
            if (place / final_name(draft.name)).exists():
                draft.unlink()


def _system_file(entry: Entry) -> Path:
    return entry.home / "systems" / f"{entry.system['system_name']}.json"


def _write_system(entry: Entry) -> None:
    # Models that share a system may run on different software.
    known = _read(_system_file(entry))
    parts = {key: [*str(known.get(key, "")).split(", "), *entry.system[key].split(", ")] for key in fields.SOFTWARE}
    write_json(
        _system_file(entry),
        entry.system | {key: ", ".join(filter(None, dict.fromkeys(words))) for key, words in parts.items()},
    )


def _note_calibration(entry: Entry) -> None:
    file, note = (
        entry.home / "calibration.md",
        f"## {entry.model} on {entry.system['system_name']}\n\n{entry.derivation or 'Not stated.'}\n\n",
    )
    known = file.read_text("utf-8") if file.exists() else ""
    write_whole(file, (known if note in known else known + note).encode())


def _write_scenario(entry: Entry, folder: Path, runs: Mapping[str, tuple[Result, Path]], source: Path) -> None:
    timed, scored = runs["performance"][0], runs["accuracy"][0]
    _copy_logs(runs["performance"][1], folder / "performance/run_1")
    _copy_logs(runs["accuracy"][1], folder / "accuracy")
    _write_accuracy(runs["accuracy"][1], folder / "accuracy", _accuracy_line(scored.accuracy or {}, scored))
    write_json(folder / "measurements.json", entry.measurements | {"fingerprints": _digests(timed.fingerprints)})
    (folder / "user.conf").write_text(_user_conf(BENCHMARKS[entry.benchmark].conf_name, timed))
    caveat = "This is a rehearsal, and not submittable.\n\n" * entry.rehearsal
    (folder / "README.md").write_text(
        f"# {entry.model}, {timed.scenario}\n\n{caveat}Measured with Loadstone. To reproduce it, correct the paths in "
        f"the config, and from the submitter's folder run:\n\n    loadstone run {source} --scenario {timed.scenario} "
        f"--mode both --user-conf {entry.results.relative_to(entry.home) / timed.scenario / 'user.conf'}\n"
    )
    for test in runs.keys() - {"accuracy", "performance"}:
        _write_audit(*runs[test], folder / test)


def _write_audit(result: Result, run: Path, folder: Path) -> None:
    figures = result.audit or {}
    _copy_logs(run, folder / "performance/run_1")
    scores = f"reference score = {figures['reference_score']}\ntest score = {result.score and result.score.value}\n"
    (folder / "verify_performance.txt").write_text(scores + _PASS)
    if result.purpose != "TEST01":
        return
    _write_accuracy(run, folder / "accuracy", "")
    counts = f"sampled replies = {figures['sampled']}\nmismatched = {figures['mismatched']}\n"
    (folder / "verify_accuracy.txt").write_text(counts + ("TEST FAIL\n" if figures["mismatched"] else _PASS))
    for name in ("baseline", "compliance") if figures["mismatched"] else ():
        (folder / f"accuracy/{name}_accuracy.txt").write_text(_accuracy_line(figures[name], result))


def _copy_logs(run: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (DETAIL_LOG, SUMMARY_LOG):
        shutil.copyfile(run / name, folder / name)


def _write_accuracy(run: Path, folder: Path, line: str) -> None:
    """The log's two ends, and the hash of the whole."""
    folder.mkdir(exist_ok=True)
    with (run / ACCURACY_LOG).open("rb") as log:
        digest, size = hashlib.file_digest(log, "sha256").hexdigest(), log.tell()
        log.seek(0)
        kept = log.read(_KEPT_BYTES)
        if size >= _KEPT_BYTES:
            log.seek(size - _KEPT_BYTES)
            kept += b"\n\n...\n\n" + log.read()
    (folder / ACCURACY_LOG).write_bytes(kept)
    (folder / "accuracy.txt").write_text(f"{line}\nhash={digest}\n")


def _accuracy_line(scores: Mapping[str, float], result: Result) -> str:
    if "f1" in scores:
        return f'{{"exact_match": {scores["exact_match"]:.8f}, "f1": {scores["f1"]:.8f}}}\n'
    total = round(result.settings["total_samples"] * scores["coverage"] / 100)
    return f"accuracy={scores['top1']:.3f}%, good={round(scores['top1'] * total / 100)}, total={total}\n"


def _user_conf(model: str, result: Result) -> str:
    settings = result.settings
    values = {
        "target_qps": settings.get("qps") or settings.get("expected_qps"),
        "target_latency": settings["expected_latency_ms"] or settings["latency_bound_ms"],
        "min_duration": round(settings["min_duration_s"] * 1000),
        "min_query_count": settings["min_queries"],
        "performance_sample_count_override": settings["performance_samples"],
    }
    return "".join(f"{model}.{result.scenario}.{key} = {value:.10g}\n" for key, value in values.items() if value)


def _digests(fingerprints: Mapping[str, str | None]) -> str:
    return f"model {fingerprints.get('model')}, data set {fingerprints.get('dataset')}"


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is not a JSON object ({error}). Mend or remove it.") from error
