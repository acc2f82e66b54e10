"""Puts an entry into a tree, whole or not at all, beside whatever else the tree holds."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import JsonValue

from loadstone.sdk.errors import InputError, RunError
from loadstone.store.claim import claimed
from loadstone.store.layout import final_name
from loadstone.submission.descriptions import SOFTWARE_FIELDS
from loadstone.submission.entry import Entry
from loadstone.submission.layout import MODEL_MAPPING, REHEARSAL_MARK, performance_logs, round_of
from loadstone.submission.scenario_files import WRITTEN_FILE, fingerprints_text, write_scenario
from loadstone.toolkit.files import files_under, link_whole, nearest_existing, write_json, write_whole
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.loadgen_logs import read_detail_log
from loadstone.trial.result import Result

# This maps a scenario and a mode or test to the result and the folder of its run.
Runs = Mapping[tuple[str, str], tuple[Result, Path]]
# Another entry's command locks the tree only while it writes there.
_LOCK_WAIT_SECONDS = 60


def check_room(entry: Entry, fingerprints: Mapping[str, str | None], *, overwrite: bool) -> None:
    """Refuse, before any run, a tree that this entry could not join."""
    tree, remedy = entry.tree, "Choose another --tree."
    nearest = nearest_existing(tree)
    if not nearest.is_dir():
        raise InputError(f"{tree} is not a folder. {remedy}")
    if _staging_folder(entry).exists():
        with _locked(tree):
            _clear_staging(entry)
    if logs := performance_logs(tree):
        if (tree / REHEARSAL_MARK).exists() != entry.rehearsal:
            raise InputError(f"rehearsals and real results cannot share {tree}. {remedy}")
        tree_round = round_of(read_detail_log(logs[0].parent))
        if tree_round != entry.round:
            raise InputError(f"{tree} is of the round {tree_round or 'of other seeds'}, not {entry.round}. {remedy}")
    mapped = _read_object(entry.submitter_folder / MODEL_MAPPING).get(entry.model, entry.benchmark)
    if mapped != entry.benchmark:
        raise InputError(f"in {tree}, the model {entry.model} stands for {mapped}. Set another submission.model_name.")
    for key, value in _read_object(entry.system_file).items():
        if key not in SOFTWARE_FIELDS and entry.system.fields.get(key) != value and not overwrite:
            raise InputError(
                f"{entry.system_file} describes a system of another {key}. Set another submission.system_name."
            )
    for file in entry.results.glob("*/measurements.json"):
        if _read_object(file).get("fingerprints") != fingerprints_text(fingerprints) and not overwrite:
            raise InputError(
                f"{file.parent} holds results of another model or data set. Set another "
                "submission.model_name, or add --overwrite."
            )


def write_tree(entry: Entry, runs: Runs, config: Path, *, afresh: bool) -> None:
    """Write the entry into its tree. With `afresh`, its earlier scenarios go, since their full logs do."""
    with _locked(entry.tree), uninterrupted():
        draft, earlier = _staging_folder(entry) / "new", _staging_folder(entry) / "old"
        _clear_staging(entry)
        try:
            _draft_results(entry, draft, runs, afresh=afresh)
            _write_shared_files(entry, config)
            entry.results.parent.mkdir(parents=True, exist_ok=True)
            if entry.results.exists():
                entry.results.rename(earlier)
            draft.rename(entry.results)
        finally:
            _clear_staging(entry)


@contextmanager
def _locked(tree: Path) -> Iterator[None]:
    try:
        with claimed(tree, _LOCK_WAIT_SECONDS):
            yield
    except OSError as error:
        raise RunError(
            f"cannot write to {tree}: {error.strerror or error}. Mend that; the same command then resumes."
        ) from error


def _staging_folder(entry: Entry) -> Path:
    """Name the folder where the entry's results are built. It is hidden, so checkers do not look there."""
    return entry.tree / f".partial-{'-'.join(entry.results.relative_to(entry.tree).parts)}"


def _clear_staging(entry: Entry) -> None:
    """Remove the staging folder, after putting back any earlier results that nothing took the place of."""
    earlier = _staging_folder(entry) / "old"
    if earlier.exists() and not entry.results.exists():
        entry.results.parent.mkdir(parents=True, exist_ok=True)
        earlier.rename(entry.results)
    shutil.rmtree(_staging_folder(entry), ignore_errors=True)


def _draft_results(entry: Entry, draft: Path, runs: Runs, *, afresh: bool) -> None:
    """Write the new scenarios into the draft, and link into it every earlier file that they do not replace."""
    scenarios: dict[str, dict[str, tuple[Result, Path]]] = {}
    for (scenario, kind), run in runs.items():
        scenarios.setdefault(entry.folder_name(scenario), {})[kind] = run
    for scenario, its_runs in scenarios.items():
        write_scenario(entry, draft / scenario, its_runs)
    for file in files_under(entry.results):
        replaced = afresh or file.parts[0].removeprefix(".") in scenarios
        if not (replaced and WRITTEN_FILE.fullmatch(file.as_posix())):
            link_whole(entry.results / file, draft / file)


def _write_shared_files(entry: Entry, config: Path) -> None:
    """Write the files that lie outside the entry's results."""
    folders = (entry.submitter_folder, entry.system_file.parent, entry.config_file.parent)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    if entry.rehearsal:
        (entry.tree / REHEARSAL_MARK).write_text(
            "This tree is a rehearsal. Its runs may be short, and its data partial.\n"
        )
    _write_system(entry)
    write_whole(entry.config_file, config.read_bytes())
    if entry.division == "open":
        mapping = entry.submitter_folder / MODEL_MAPPING
        write_json(mapping, _read_object(mapping) | {entry.model: entry.benchmark})
    else:
        _note_calibration(entry)
    # A hidden draft that a killed command left would fail the check.
    for folder in folders:
        for draft in folder.glob(".*.partial"):
            if (folder / final_name(draft.name)).exists():
                draft.unlink()


def _write_system(entry: Entry) -> None:
    earlier, fields = _read_object(entry.system_file), dict(entry.system.fields)
    # Models that share a system may run on different software, so the description lists all of it.
    for key in SOFTWARE_FIELDS:
        names = f"{earlier.get(key, '')}, {fields[key]}".split(", ")
        fields[key] = ", ".join(name for name in dict.fromkeys(names) if name)
    write_json(entry.system_file, fields)


def _note_calibration(entry: Entry) -> None:
    file = entry.submitter_folder / "calibration.md"
    note = f"## {entry.model} on {entry.system.name}\n\n{entry.derivation or 'Not stated.'}\n\n"
    text = file.read_text("utf-8") if file.exists() else ""
    if note not in text:
        text += note
    write_whole(file, text.encode())


def _read_object(file: Path) -> dict[str, JsonValue]:
    """Read a JSON object, taking a missing file as an empty one."""
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is not a JSON object ({error}). Mend or remove it.") from error
