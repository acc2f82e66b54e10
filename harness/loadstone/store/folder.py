"""Files a command's trials and summary in its result folder."""

import itertools
import json
import logging
import shutil
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import yaml

from loadstone.machine.origin import now
from loadstone.store.destination import Destination, cannot_write, held, new_folder
from loadstone.store.layout import (
    CONFIG,
    RESERVE,
    SUMMARY,
    SYSTEM,
    own_files,
    remove_if_empty,
    remove_result,
    written_summary,
)
from loadstone.store.replacement import Note, discard, partial_folder, replace_result, whole_copy
from loadstone.toolkit.files import link_whole, nearest_existing, write_json, write_whole
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.records import Columns
from loadstone.trial.result import FORMAT_VERSION, Origin, Reason, Result, Summary

# Held during a run and given up when the disk fills, so that the result can still say so.
_RESERVE_BYTES = 128 * 1024
_FULL_BYTES = 16 * 1024
_log = logging.getLogger("loadstone")


def is_full(folder: Path) -> bool:
    return free_bytes(folder) < _FULL_BYTES


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def disk_full_reason(folder: Path) -> Reason:
    return Reason(
        code="disk_full",
        message=f"The disk that holds {folder} is full.",
        fix="Free some space, or choose another disk with --out.",
    )


class ResultFolder:
    """Writes in place or, where `out` holds a result, in a partial folder that `finish` moves in."""

    def __init__(
        self,
        command: str,
        out: Destination | Path | None,
        name: str,
        *,
        overwrite: bool = False,
        resume: bool = False,
        note: Note = _log.warning,
        origin: Origin | None = None,
    ) -> None:
        """Open the folder. If the caller does not hold it, it is checked, and held until `finish` or `roll_back`."""
        self._command = command
        self._note = note
        self._origin = (origin or Origin(date=now())).model_dump()
        # What the summary says even before it is finished.
        self._heading: dict[str, object] = dict(self._origin)
        self._named_by_user = out is not None
        self._results: dict[Path, Result] = {}
        self._trials = itertools.count(1)
        self._context: dict[str, str] = {}
        self.committed = False
        with ExitStack() as claim:
            if not isinstance(out, Destination):
                out = claim.enter_context(held(out or new_folder(name), note, overwrite=overwrite))
            self.out = self.path = out.path
            self.resumed = resume and out.holds_result
            try:
                self._open(out.holds_result)
            except OSError as error:
                if self._made_by_us:
                    with suppress(OSError):
                        self._remove()
                raise cannot_write(self.out, error) from error
            self._claim = claim.pop_all()

    def _open(self, holds_result: bool) -> None:
        self._made_by_us = not self.resumed
        if holds_result and not self.resumed:
            self.path = partial_folder(self.out)
            self.path.mkdir(parents=True)
        elif self.resumed and written_summary(self.out).get("conclusion"):
            # A finished folder is added to in a copy, which a stopped command goes on with.
            self.path = partial_folder(self.out, "resumed")
            self._made_by_us = not written_summary(self.path)
            if self._made_by_us:
                for file in own_files(self.out, self._command):
                    link_whole(self.out / file, self.path / file)
        if not self.resumed:
            self._write_summary()
        (self.path / RESERVE).write_bytes(bytes(_RESERVE_BYTES))

    @property
    def replacing(self) -> bool:
        """Say whether `out` still holds an earlier result, and this one is in a partial folder."""
        return self.path != self.out

    @property
    def counted(self) -> list[Result]:
        return list(self._results.values())

    def write_context(self, config: Mapping[str, object], system: Mapping[str, object]) -> None:
        """Save the config and the machine's description. A resumed folder keeps its own until `commit`."""
        self._context = {CONFIG: _as_yaml(config), SYSTEM: json.dumps(system, indent=2) + "\n"}
        if not self.resumed:
            self._write_context()

    def write_config(self, name: str, config: Mapping[str, object]) -> None:
        self.write_file(name, _as_yaml(config))

    def write_file(self, name: str, text: str) -> None:
        try:
            write_whole(self.path / name, text.encode())
        except OSError as error:
            self._release_reserve()
            raise cannot_write(self.path, error) from error

    def mark(self, **facts: object) -> None:
        """Put these in the summary at once, so that even a killed command leaves them."""
        self._heading |= facts
        self._update_summary()

    def commit(self) -> None:
        """Mark the plan as accepted, so that what is filed from here on is kept whatever happens."""
        if self.resumed and not self.committed:
            self._update_summary()
            self._write_context()
        self.committed = True

    def roll_back(self) -> None:
        """Leave the destination as it was found. A resumed folder keeps any new calibration trials."""
        with uninterrupted(), self._claim:
            self._release_reserve()
            if self._made_by_us:
                self._remove()
        if not self._named_by_user:
            remove_if_empty(self.out)

    def scenario_folder(self, scenario: str, mode: str) -> Path:
        return self.path / scenario / mode

    def trial_folder(self) -> Path:
        return next(path for number in self._trials if not (path := self.path / "trials" / f"{number:03}").exists())

    def retire(self, folder: Path) -> None:
        """Move a run that no longer counts to the trials."""
        (self.path / "trials").mkdir(exist_ok=True)
        folder.rename(self.trial_folder())

    def write_result(self, folder: Path, result: Result) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "result.json", result.model_dump_json(indent=2).encode() + b"\n")

    def file_trial(self, folder: Path, result: Result, records: Columns) -> Result:
        """Save a trial and return its result as filed, which is invalid if the disk had no room for it."""
        result = result.model_copy(update=self._origin | {"date": now()})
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
        """Count a result in the summary. Without a folder, it goes in its scenario's."""
        folder = folder or self.scenario_folder(result.scenario, result.mode)
        self._results[folder] = result
        # `finish` tries again, with the reserve to help it.
        with suppress(OSError):
            self.write_result(folder, result)
            self._write_summary()

    def promote(self, trial: Path) -> None:
        """Make a counted trial its scenario's result."""
        counted, result = self._results, self._results[trial]
        folder = self.scenario_folder(result.scenario, result.mode)
        folder.parent.mkdir(exist_ok=True)
        with uninterrupted():
            # The summary never names a folder that is not there.
            self._results = {place: known for place, known in counted.items() if place != trial}
            self._update_summary()
            trial.rename(folder)
            self._results = {folder if place == trial else place: known for place, known in counted.items()}
            self._update_summary()

    def finish(
        self,
        valid: bool | None,
        conclusion: str | None,
        answer: Mapping[str, object],
        *,
        whole: bool = True,
        report: Callable[[Path], None] | None = None,
    ) -> Summary:
        """Write the final summary and give up the folder.

        With `valid` None, it is valid if every result is. Only a `whole` result replaces an earlier one.
        """
        if valid is None:
            valid = all(result.valid for result in self.counted)
        with uninterrupted(), self._claim:
            try:
                self._release_reserve()
                for folder, result in self._results.items():
                    self.write_result(folder, result)
                self._write_summary(valid=valid, conclusion=conclusion, **answer)
                if report:
                    report(self.path)
                if whole and self.replacing:
                    replace_result(self.out, self.path, self._note)
                    self.path = self.out
            except OSError as error:
                raise cannot_write(self.out, error) from error
            finally:
                if self.replacing:
                    self._note(self._whereabouts())
        return Summary(
            command=self._command,
            valid=valid,
            folder=self.path,
            results=self.counted,
            conclusion=conclusion,
            **{**self._heading, **answer},
        )

    def _whereabouts(self) -> str:
        if whole_copy(self.out) == self.path:
            return f"The new result is whole in {self.path}. The next command with this --out moves it into place."
        return f"The earlier result stays in {self.out}. What this command measured is in {self.path}."

    def _remove(self) -> None:
        if self.replacing:
            discard(self.path)
        else:
            remove_result(self.path, self._command)

    def _write_context(self) -> None:
        for name, text in self._context.items():
            self.write_file(name, text)

    def _update_summary(self) -> None:
        with suppress(OSError):
            self._write_summary()

    def _write_summary(self, **outcome: object) -> None:
        """List the results so far. The summary is invalid until an outcome says otherwise."""
        paths = [(folder / "result.json").relative_to(self.path).as_posix() for folder in self._results]
        summary = {"format_version": FORMAT_VERSION, "command": self._command, "valid": False, "results": paths}
        write_json(self.path / SUMMARY, summary | self._heading | outcome)

    def _release_reserve(self) -> None:
        (self.path / RESERVE).unlink(missing_ok=True)


def _as_yaml(config: Mapping[str, object]) -> str:
    # By way of JSON, so that YAML sees only plain types and writes no anchors.
    return yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False, allow_unicode=True)


def _write_columns(file: BinaryIO, records: Columns) -> None:
    # As `numpy.savez_compressed` does, but at the fastest level, since the next trial is waiting.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, column in records.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, column, allow_pickle=False)
