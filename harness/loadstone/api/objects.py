"""Hands a running program's model and data to the workers, through files that last as long as the command."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError, explain
from loadstone.sdk.language_model import LanguageModel
from loadstone.sdk.model import Model
from loadstone.sdk.prompts import Prompts
from loadstone.toolkit.cache import fingerprint
from loadstone.toolkit.registry import FROM_PROGRAM

_BASES = {"model": (LanguageModel, Model), "dataset": (Prompts, Dataset)}


class ObjectFiles:
    """Replaces each object in a config with the name of a file in `folder` that holds it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0

    def in_config(self, config: Any) -> Any:
        """A model may stand in for the whole config, as a model's file may."""
        if isinstance(config, Mapping):
            return self.in_keys(config)
        return config if _is_plain(config) else {"model": self.section("model", config)}

    def in_keys(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self.section(key, value) if key in _BASES else value for key, value in keys.items()}

    def section(self, name: str, value: Any) -> Any:
        if _is_plain(value):
            return value
        if not isinstance(value, Mapping) or (name == "dataset" and _holds_arrays(value)):
            return self._stored(name, value)
        options = dict(value)
        for key in ("kind", "path"):
            if not _is_plain(options.get(key)):
                return self._stored(name, options.pop(key)) | options
        return options

    def _stored(self, section: str, value: Any) -> dict[str, Any]:
        self._count += 1
        name = re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))
        stem = self._folder / str(self._count) / name
        stem.parent.mkdir()
        is_class = isinstance(value, type)
        base = next((base for base in _BASES[section] if issubclass(value if is_class else type(value), base)), None)
        if base:
            plugin = value if is_class else _class_that_gives(name, base, _pickled(value, stem.with_suffix(".pickle")))
            return {"kind": f"{_pickled(plugin, stem.with_suffix(FROM_PROGRAM))}:{name}"}
        if section == "dataset":
            return _data_file(value, stem)
        if not callable(value) and not hasattr(value, "predict"):
            raise InputError(
                f"model: a {type(value).__name__} is no model. Give a function, a torch.nn.Module, an object that has "
                "`predict`, or a loadstone.Model."
            )
        return {"kind": "python", "path": str(_pickled(value, stem.with_suffix(".pickle")))}


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | int | float) or hasattr(value, "__fspath__")


def _holds_arrays(section: Mapping[str, Any]) -> bool:
    if not section or section.keys() & {"kind", "path"}:
        return False
    return all(hasattr(value, "__array__") or isinstance(value, list) for value in section.values())


def _pickled(value: object, file: Path) -> Path:
    import cloudpickle

    try:
        with file.open("wb") as stream:
            cloudpickle.dump(value, stream)
    except Exception as error:
        raise InputError(
            f"{file.stem} cannot be handed to the process that runs it ({explain(error)}). Open sessions, locks and "
            "connections in the `load` of a loadstone.Model, and give that class."
        ) from error
    return file


def _class_that_gives(name: str, base: type, file: Path) -> type:
    """Make a plugin class whose every instance is a copy of the one in the file."""
    digest = fingerprint(file)

    def load(cls: type, options: object) -> Any:
        return pickle.loads(file.read_bytes())

    # With the digest, the class's own file changes when the instance does.
    return type(name, (base,), {"__new__": load, "digest": digest})


def _data_file(data: Any, stem: Path) -> dict[str, Any]:
    try:
        if hasattr(data, "to_parquet"):
            data.rename(columns=str).to_parquet(file := stem.with_suffix(".parquet"), index=False)
            return {"kind": "table", "path": str(file)}
        arrays: dict[str, Any] = _named_arrays(data)
        np.savez(file := stem.with_suffix(".npz"), **arrays)
    except (ValueError, TypeError, RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"dataset: this {type(data).__name__} cannot be used ({error!s:.200}). Give a "
            "DataFrame, an array, a pair of inputs and labels, a dict of arrays, or a loadstone.Dataset."
        ) from error
    return {"kind": "npz", "path": str(file)}


def _named_arrays(data: Any) -> dict[str, NDArray[Any]]:
    if isinstance(data, Mapping):
        return {str(name): _array(values) for name, values in data.items()}
    if isinstance(data, tuple) and len(data) == 2:
        return _named_arrays(data[0]) | {"label": _array(data[1])}
    array = _array(data)
    return {"text" if array.dtype.kind == "U" else "x": array}


def _array(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    if not array.dtype.hasobject:
        return array
    if not all(isinstance(value, str) for value in array.flat):
        raise ValueError("it holds neither numbers nor text")
    return array.astype(str)
