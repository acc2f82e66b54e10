"""Reads a result folder back."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import TypeAdapter, ValidationError

from loadstone.analysis.estimates import Estimates, Sources, estimates_of
from loadstone.sdk.errors import InputError
from loadstone.store.layout import CONFIG, SUMMARY, SYSTEM
from loadstone.store.plain_logs import has_logs, read_plain_logs
from loadstone.store.replacement import whole_copy
from loadstone.trial.fault import Status
from loadstone.trial.loadgen_logs import DETAIL_LOG
from loadstone.trial.records import Columns
from loadstone.trial.result import FORMAT_VERSION, Result, Summary
from loadstone.trial.sample_scores import SAMPLE_SCORES

# Every folder of format 1 has these. Later versions may add others.
_COLUMNS = (
    *("query", "index", "items", "status", "node", "batch", "retries"),
    *("scheduled", "issued", "sent", "done", "queue", "feed", "compute"),
)


@dataclass(frozen=True)
class Saved:
    summary: Summary
    # Each result's folder.
    folders: list[Path]
    config: str
    system: dict[str, Any]
    # It was read from LoadGen's logs alone.
    from_logs: bool = False

    @property
    def document(self) -> dict[str, Any]:
        return yaml.safe_load(self.config) or {}

    def estimates(self, chosen: Sequence[str] = ()) -> Estimates:
        sources = [Sources(partial(read_records, each), partial(read_sample_scores, each)) for each in self.folders]
        return estimates_of(self.summary, sources, chosen)

    def each(self) -> list[tuple[Result, Path]]:
        return list(zip(self.summary.results, self.folders, strict=True))


def read_saved(folder: Path) -> Saved:
    """Read all but the records. A damaged file raises an InputError that names it."""
    home = whole_copy(folder)
    if not (home / SUMMARY).is_file():
        if has_logs(folder):
            logs = read_plain_logs(folder)
            return Saved(logs.summary, logs.folders, yaml.safe_dump(logs.config), logs.system, from_logs=True)
        raise InputError(
            f"{folder} is not a result folder: it has no summary.json, and no {DETAIL_LOG}. Name the folder that a "
            "command wrote, or one with LoadGen's logs."
        )
    with _reading(home / SUMMARY) as file:
        written = _mapping(json.loads(file.read_bytes()))
        if (version := written.pop("format_version")) != FORMAT_VERSION:
            raise InputError(f"{file} is of format {version}, and this Loadstone reads {FORMAT_VERSION}. Upgrade it.")
        files = [home / name for name in written["results"]]
        results = [_read_result(file, home) for file in files]
        summary = Summary(**written | {"folder": folder, "results": results})
    system, config = {}, ""
    if (home / SYSTEM).exists():
        with _reading(home / SYSTEM) as file:
            system = _mapping(json.loads(file.read_bytes()))
    if (home / CONFIG).exists():
        with _reading(home / CONFIG) as file:
            config = file.read_text("utf-8")
            _mapping(yaml.safe_load(config))
    return Saved(summary, [file.parent for file in files], config, system)


def read_records(folder: Path) -> Columns | None:
    """Read a result's records. Give None if it has none, as when it never ran."""
    with _reading(folder / "queries.npz") as file:
        if not file.exists() and not _had_records(folder):
            return None
        with file.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
            columns: Columns = dict(archive)
        _check_columns(columns)
        return columns


def read_sample_scores(folder: Path) -> dict[str, list[float]]:
    with _reading(folder / SAMPLE_SCORES) as file:
        return TypeAdapter(dict[str, list[float]]).validate_json(file.read_bytes()) if file.exists() else {}


def _read_result(file: Path, home: Path) -> Result:
    with _reading(file):
        if not file.resolve().is_relative_to(home.resolve()):
            raise ValueError("it lies outside the folder")
        return Result.model_validate_json(file.read_bytes())


def _had_records(folder: Path) -> bool:
    if not (file := folder / "result.json").exists():
        return False
    result = _read_result(file, folder)
    return result.counts is not None and all(reason.code != "disk_full" for reason in result.reasons)


def _check_columns(columns: Columns) -> None:
    for name in _COLUMNS:
        if name not in columns:
            raise ValueError(f"it has no column '{name}'")
        if not isinstance(columns[name], np.ndarray) or columns[name].dtype.kind != "i" or columns[name].ndim != 1:
            raise ValueError(f"the column '{name}' is not a list of signed whole numbers")
    rows = len(columns["status"])
    for name, column in columns.items():
        if np.shape(column)[:1] != (rows,):
            raise ValueError(f"the columns '{name}' and 'status' differ in length")
    if not np.isin(columns["status"], list(Status)).all():
        raise ValueError("the column 'status' holds a number that is no status")
    if (columns["done"] < columns["issued"])[columns["status"] == Status.OK].any():
        raise ValueError("the column 'done' has answers that come before their requests")


def _mapping(content: object) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ValueError("it does not hold keys and values")
    return content


@contextmanager
def _reading(file: Path) -> Iterator[Path]:
    try:
        yield file
    except InputError:
        raise
    # Damaged bytes make zipfile, zlib and numpy's header parser raise errors of almost any type.
    except Exception as error:
        raise InputError(f"{file} cannot be read ({_cause(error)}). Copy the whole folder again.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error).partition("\n")[0] or type(error).__name__
