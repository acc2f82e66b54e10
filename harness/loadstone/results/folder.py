"""The result folder. Each file appears whole or not at all."""

import itertools
import json
import shutil
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import yaml

from loadstone.config.scenarios import NAMES
from loadstone.errors import InputError, RunError
from loadstone.results.records import Columns
from loadstone.results.result import FORMAT_VERSION, Reason, Result, Summary

_CONTEXT = ("summary.json", "config.yaml", "system.json")
_OWN_ENTRIES = (*_CONTEXT, *NAMES, "trials", "report.html", "sweep.csv", "sweep.png", "tuned.yaml", "trace.json")
# Held during a run and given up when the disk fills, so that the result can still say so.
_RESERVE, _RESERVE_BYTES = ".reserve", 128 * 1024
_SET_ASIDE = ".replaced"
_FULL_BYTES = 16 * 1024


def is_full(folder: Path) -> bool:
    return free_bytes(folder) < _FULL_BYTES


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def disk_full_reason(folder: Path) -> Reason:
    return Reason(
        code="disk_full",
        message=f"The disk that holds {folder} is full.",
        fix="Free some space, or choose another disk with --out.",
    )


def check_destination(path: Path, *, overwrite: bool, resume: str | None = None) -> None:
    """Refuse early, and change nothing. `resume` names the command whose own earlier folder may be added to."""
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so results cannot go in {path}. Choose another --out.")
    if nearest != path or not any(path.iterdir()):
        return
    if not _holds_results(path):
        raise InputError(f"{path} holds files that are not Loadstone results. Choose a new or empty --out.")
    if not overwrite and json.loads((path / "summary.json").read_bytes())["command"] != resume:
        raise InputError(f"{path} already holds results. Choose another --out, or add --overwrite.")


def _holds_results(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format_version", "command", "results"} <= set(json.loads((path / "summary.json").read_bytes()))
    return False


class ResultFolder:
    def __init__(self, command: str, out: Path | None, name: str, *, resume: bool = False) -> None:
        """Call check_destination first. Earlier results in `out` are set aside until `commit` or `roll_back`."""
        self.committed, resumed = False, bool(resume and out and _holds_results(out))
        # What rolling back a resumed folder restores. Its runs are never set aside.
        self._before = (
            {file: file.read_bytes() for file in out.glob("[!.]*") if file.name in _CONTEXT} if out and resumed else {}
        )
        self._command = command
        self._results: dict[Path, Result] = {}
        self._trials = itertools.count(1)
        self.path = out or Path.cwd() / "results"
        try:
            self.path = (out if resumed else _set_aside(out)) if out else _new_folder(self.path, name)
            self._write_summary(False)
            (self.path / _RESERVE).write_bytes(bytes(_RESERVE_BYTES))
        except OSError as error:
            raise self._cannot_write(error) from error

    def write_context(self, config: dict[str, Any], system: dict[str, Any]) -> None:
        self.write_config("config.yaml", config)
        self.write_file("system.json", json.dumps(system, indent=2) + "\n")

    def write_config(self, name: str, config: dict[str, Any]) -> None:
        self.write_file(name, yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False, allow_unicode=True))

    def write_file(self, name: str, text: str) -> None:
        try:
            write_whole(self.path / name, text.encode())
        except OSError as error:
            self._release_reserve()
            raise self._cannot_write(error) from error

    def commit(self) -> None:
        self.committed = True
        shutil.rmtree(self.path / _SET_ASIDE, ignore_errors=True)

    def roll_back(self) -> None:
        """Leave the destination as it was found."""
        self._release_reserve()
        for file, content in self._before.items():
            write_whole(file, content)
        for name in () if self._before else _OWN_ENTRIES:
            if (self.path / name).is_dir():
                shutil.rmtree(self.path / name)
            (self.path / name).unlink(missing_ok=True)
            if (earlier := self.path / _SET_ASIDE / name).exists():
                earlier.rename(self.path / name)
        self.commit()
        with suppress(OSError):
            self.path.rmdir()

    def scenario_folder(self, scenario: str, mode: str) -> Path:
        return self.path / scenario / mode

    def trial_folder(self) -> Path:
        return next(path for number in self._trials if not (path := self.path / "trials" / f"{number:03}").exists())

    def retire(self, folder: Path) -> None:
        """Keep a run that no longer counts, among the trials."""
        (self.path / "trials").mkdir(exist_ok=True)
        folder.rename(self.trial_folder())

    def write_result(self, folder: Path, result: Result) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "result.json", result.model_dump_json(indent=2).encode() + b"\n")

    def file_trial(self, folder: Path, result: Result, records: Columns) -> Result:
        """Returns the result as filed, which is invalid if the disk had no room for it."""
        try:
            write_whole(folder / "queries.npz", lambda file: _write_columns(file, records))
            self.write_result(folder, result)
        except OSError:
            reasons = [
                disk_full_reason(folder),
                *(reason for reason in result.reasons if reason.code != "disk_full"),
            ]
            result = result.model_copy(update={"valid": False, "reasons": reasons})
            self._release_reserve()
            with suppress(OSError):
                self.write_result(folder, result)
        return result

    def add(self, result: Result, folder: Path | None = None) -> None:
        """Count a result in the summary. Without a folder, it is its scenario's."""
        self._results[folder or self.scenario_folder(result.scenario, result.mode)] = result
        # `finish` tries again, with the reserve to help it.
        with suppress(OSError):
            self._write_summary(False)

    def promote(self, trial: Path) -> None:
        """Make a counted trial its scenario's result."""
        result = self._results[trial]
        (folder := self.scenario_folder(result.scenario, result.mode)).parent.mkdir(exist_ok=True)
        trial.rename(folder)
        self._results = {folder if place == trial else place: known for place, known in self._results.items()}

    def finish(self, valid: bool | None, conclusion: str | None, answer: dict[str, Any]) -> Summary:
        """With `valid` None, it is valid if every result is."""
        self._release_reserve()
        self.commit()
        results = list(self._results.values())
        valid = all(result.valid for result in results) if valid is None else valid
        try:
            for folder, result in self._results.items():
                self.write_result(folder, result)
            self._write_summary(valid, conclusion=conclusion, **answer)
        except OSError as error:
            raise self._cannot_write(error) from error
        return Summary(
            command=self._command, valid=valid, folder=self.path, results=results, conclusion=conclusion, **answer
        )

    def _write_summary(self, valid: bool, **answer: Any) -> None:
        paths = [(folder / "result.json").relative_to(self.path).as_posix() for folder in self._results]
        summary = {"format_version": FORMAT_VERSION, "command": self._command, "valid": valid, "results": paths}
        write_json(self.path / "summary.json", summary | answer)

    def _release_reserve(self) -> None:
        (self.path / _RESERVE).unlink(missing_ok=True)

    def _cannot_write(self, error: OSError) -> RunError:
        return RunError(f"cannot write to {self.path}: {error.strerror}. Free some space, or choose another --out.")


def _set_aside(path: Path) -> Path:
    shutil.rmtree(path / _SET_ASIDE, ignore_errors=True)
    (path / _SET_ASIDE).mkdir(parents=True)
    for name in _OWN_ENTRIES:
        if (path / name).exists():
            (path / name).rename(path / _SET_ASIDE / name)
    return path


def _new_folder(parent: Path, name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    path, copies = parent / stem, itertools.count(2)
    while True:
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            path = parent / f"{stem}-{next(copies)}"
        else:
            return path


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=2).encode() + b"\n")


def write_whole(path: Path, content: bytes | Callable[[BinaryIO], object]) -> None:
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content) if isinstance(content, bytes) else content(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_columns(file: BinaryIO, records: Columns) -> None:
    # As `numpy.savez_compressed` does, but at the fastest level, since the next trial is waiting.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, column in records.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, column, allow_pickle=False)
