"""Reads a result folder back."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from loadstone.errors import InputError
from loadstone.results.records import Columns
from loadstone.results.result import FORMAT_VERSION, Result, Summary


@dataclass(frozen=True)
class Saved:
    summary: Summary
    # Each result's folder.
    folders: list[Path]
    config: str
    system: dict[str, Any]

    def each(self) -> list[tuple[Result, Path]]:
        return list(zip(self.summary.results, self.folders, strict=True))


def read_saved(folder: Path) -> Saved:
    file = folder / "summary.json"
    if not file.is_file():
        raise InputError(
            f"{folder} is not a result folder: it has no summary.json. Name the folder that a command wrote."
        )
    try:
        written = json.loads(file.read_bytes())
        if (version := written.pop("format_version")) != FORMAT_VERSION:
            raise InputError(f"{file} is of format {version}, and this Loadstone reads {FORMAT_VERSION}. Upgrade it.")
        results, folders = [], []
        for name in written["results"]:
            if not (file := folder / name).resolve().is_relative_to(folder.resolve()):
                raise ValueError("it lies outside the folder")
            results.append(Result.model_validate_json(file.read_bytes()))
            folders.append(file.parent)
        system = json.loads(file.read_bytes()) if (file := folder / "system.json").exists() else {}
        config = file.read_text("utf-8") if (file := folder / "config.yaml").exists() else ""
        yaml.safe_load(config)
        return Saved(Summary(**written | {"folder": folder, "results": results}), folders, config, system)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise _damaged(file, error) from error


def read_records(folder: Path) -> Columns | None:
    """None for a result that never ran."""
    if not (file := folder / "queries.npz").exists():
        return None
    try:
        with np.load(file, allow_pickle=False) as columns:
            return dict(columns)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise _damaged(file, error) from error


def _damaged(file: Path, error: Exception) -> InputError:
    return InputError(f"{file} cannot be read ({str(error).splitlines()[0]}). Copy the whole folder again.")
