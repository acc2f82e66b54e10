"""Defines a config section that picks a plugin by `kind` and holds its options."""

import inspect
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import PlainSerializer, PlainValidator

from loadstone.config.scalars import resolve_scalars
from loadstone.sdk.errors import InputError
from loadstone.sdk.language_model import LanguageModel
from loadstone.sdk.options import Options, key_error
from loadstone.toolkit.cache import fingerprint
from loadstone.toolkit.registry import DATASETS, MODELS, Family, file_of


@dataclass(frozen=True)
class Choice:
    """Holds the options as written, so that it can be sent to a process that has yet to import the plugin."""

    family: Family
    kind: str
    written: dict[str, object]

    @property
    def plugin(self) -> Any:
        return self.family.find(self.kind)

    def options(self) -> Any:
        if not (isinstance(self.plugin.Options, type) and issubclass(self.plugin.Options, Options)):
            raise InputError(f"the Options of {self.kind} have no schema. Write `class Options(loadstone.Options):`.")
        return self.plugin.Options.model_validate(resolve_scalars(self.written, self.plugin.Options))

    def create(self) -> Any:
        return self.plugin(self.options())

    @property
    def has_device(self) -> bool:
        return "device" in self.plugin.Options.model_fields

    @property
    def generates(self) -> bool:
        return issubclass(self.plugin, LanguageModel)

    def on_device(self, device: str) -> "Choice":
        return replace(self, written={**self.written, "device": device}) if self.has_device else self

    def dump(self) -> dict[str, Any]:
        """Returns the section as plain data, with its defaults filled in."""
        options = self.options()
        dumped = options.model_dump(mode="json")
        # Within an option, only what was written: a plugin may tell a default from the same value given.
        dumped |= options.model_dump(mode="json", exclude_unset=True)
        return {
            "kind": self.kind,
            **{key: dumped[key] for key in dumped if dumped[key] is not None or key in self.written},
        }

    def option_digests(self) -> dict[str, str]:
        """Returns a digest of each option, to tell which ones two machines differ in.

        A file counts by its content. Any other option with an absolute path in it, such as a folder, is left out.
        """
        options = {key: value for key, value in self.options() if key != "device"}
        dumped = self.options().model_dump(mode="json")
        files = {key: value for key, value in options.items() if isinstance(value, Path) and value.is_file()}
        return {
            key: fingerprint(files.get(key, dumped[key]))
            for key in options
            if key in files or '"/' not in json.dumps(dumped[key])
        }

    def fingerprint(self) -> str:
        """Returns a digest of the options and any plugin file's code, for a plugin that gives none of its own."""
        _, colon, name = self.kind.rpartition(":")
        code = (file_of(self.kind) or Path(inspect.getfile(self.plugin))) if colon else None
        return fingerprint(code, {**self.dump(), "kind": name})


def _chooser(family: Family) -> PlainValidator:
    def choose(value: Any) -> Choice:
        section = {"kind": value} if isinstance(value, str) else value
        if not isinstance(section, dict) or not isinstance(section.get("kind"), str):
            raise ValueError(f"needs a `kind`: {', '.join(family.names())}, or my_file.py:MyClass.")
        options = {key: option for key, option in section.items() if key != "kind"}
        choice = Choice(family, family.absolute(section["kind"]), options)
        try:
            choice.options()
        except InputError as error:
            raise key_error("kind", str(error)) from error
        return choice

    return PlainValidator(choose)


ModelChoice: TypeAlias = Annotated[Choice, _chooser(MODELS), PlainSerializer(Choice.dump)]
DatasetChoice: TypeAlias = Annotated[Choice, _chooser(DATASETS), PlainSerializer(Choice.dump)]
