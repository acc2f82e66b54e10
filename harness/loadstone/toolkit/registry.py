"""Finds plugins: by entry point, or as `my_file.py:MyClass` or `package.module:MyClass`."""

import hashlib
import pickle
import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError, explain, suggest
from loadstone.sdk.model import Model
from loadstone.sdk.options import resolve_path
from loadstone.sdk.protocol import Protocol

# Ends the name of the file in which a running program hands a class to its workers.
FROM_PROGRAM = ".loadstone-class"


@dataclass(frozen=True)
class Family:
    """Finds the plugins of one entry-point group: models, data sets or protocols."""

    noun: str
    group: str
    base: type

    def names(self) -> list[str]:
        return sorted(entry_points(group=self.group).names)

    def absolute(self, kind: str) -> str:
        """Returns the kind in a form that means the same from any folder."""
        if file := file_of(kind):
            return f"{resolve_path(kind).parent / file.name}:{kind.rpartition(':')[2]}"
        if ":" not in kind:
            return kind.lower()
        # A package beside the config is found too, after the installed ones.
        if (folder := str(resolve_path(kind).parent)) not in sys.path:
            sys.path.append(folder)
        return str(kind)

    def find(self, kind: str) -> Any:
        if kind.endswith(".py"):
            raise InputError(f"'{kind}' names no class. Write {kind}:MyClass.")
        try:
            found = _named_class(kind) if ":" in kind else _installed_class(self, kind)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{kind} could not be imported: {explain(error)}. Mend that first.") from error
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise InputError(f"{kind} is not a {self.noun}. Make it a subclass of loadstone.{self.base.__name__}.")
        return found


MODELS = Family("model", "loadstone.suts", Model)
DATASETS = Family("data set", "loadstone.datasets", Dataset)
PROTOCOLS = Family("protocol", "loadstone.protocols", Protocol)


# Listing entry points reads every installed package's metadata, and one config asks for its plugins many times.
_all_entry_points = cache(entry_points)


@cache
def _installed_class(family: Family, kind: str) -> Any:
    # A running program may have installed one since the first listing.
    found = _all_entry_points().select(group=family.group, name=kind) or entry_points(group=family.group, name=kind)
    if not found:
        raise InputError(f"unknown {family.noun} '{kind}'. {suggest(kind, family.names())}")
    return found[kind].load()


def file_of(kind: str) -> Path | None:
    """Returns the file that a kind names, or None if it names an entry point or a module."""
    place, colon, _ = kind.rpartition(":")
    is_module = all(part.isidentifier() for part in place.split(".")) and not place.endswith((".py", ".pyc", ".so"))
    return Path(place) if colon and not is_module else None


def _named_class(kind: str) -> Any:
    place, _, name = kind.rpartition(":")
    file = file_of(kind)
    if file and file.suffix == FROM_PROGRAM:
        if not file.is_file():
            raise InputError(f"{name} was an object of the program that made this config. Run that program again.")
        return _unpickled(file)
    module = _import_file(file) if file else import_module(place)
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{place} has no class '{name}'. {suggest(name, classes)}")
    return getattr(module, name)


@lru_cache(maxsize=8)
def _unpickled(file: Path) -> Any:
    return pickle.loads(file.read_bytes())


def _import_file(path: Path) -> ModuleType:
    name = f"loadstone_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(
            f"{path} is not a Python file. Correct the path; in a config it starts from that file's folder."
        )
    # It goes last, so that the file can import its neighbours without their hiding installed packages.
    sys.path.append(str(path.parent))
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
