"""Holds a config before validation, as plain data that knows where each value was written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from loadstone.config.scenarios import scenario_name
from loadstone.sdk.errors import InputError

Key: TypeAlias = tuple[str, ...]

# Sections that may be written as a single word, and the key that the word stands for.
_SHORTHAND = {"model": "kind", "dataset": "kind", "rules": "round"}
_SECTIONS_WITH_SECRETS = {("nodes",), ("nodes", "tls"), ("serve",), ("serve", "tls")}
_KEYS_WITH_QUERIES = {("nodes", "urls"), ("nodes", "path")}
# A plugin's options too may have these names. Its `eos_token` is no secret.
_SECRET_NAME = re.compile(r"(\w+_)?(headers|secret|password|credentials|api_key)|(access_|auth_|hf_)?token")
# Keys that name a secret's file, where someone may paste what it holds.
_PRIVATE_FILE = re.compile(r".*\.(token\.file|headers\..+\.file|tls\.key|google_credentials)(?=\.|$)")


@dataclass
class Document:
    """Holds a config's values and, for each key, the line or flag that set it."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[Key, str] = field(default_factory=dict)

    def set(self, key: Key, value: Any, place: str) -> None:
        """Writes one value. None removes it."""
        if len(key) > 1 and key[0] == "scenarios":
            key = (key[0], scenario_name(key[1]), *key[2:])
        section = self.values
        for depth, part in enumerate(key[:-1]):
            if section.get(part) is None:
                section[part] = {}
                self.places[key[: depth + 1]] = place
            section = section[part]
            if not isinstance(section, dict):
                raise InputError(f"{place}: {'.'.join(key[: depth + 1])} is a value and has no keys. Set it whole.")
        # A null for an absent key stays, so that a misspelt one is reported; but it would select a scenario.
        if value is None and (key[-1] in section or key[:-1] == ("scenarios",)):
            section.pop(key[-1], None)
        else:
            section[key[-1]] = editable_copy(value)
        self.places = {known: where for known, where in self.places.items() if known[: len(key)] != key}
        self.places[key] = place
        self.expand_shorthand()

    def remove(self, key: Key) -> None:
        section: Any = self.values
        for part in key[:-1]:
            section = section.get(part) if isinstance(section, dict) else None
        if isinstance(section, dict):
            section.pop(key[-1], None)

    def expand_shorthand(self) -> None:
        """Puts each section in its long form, so that flags can reach into it."""
        for section, key in _SHORTHAND.items():
            if isinstance(self.values.get(section), str | float):
                self.values[section] = {key: self.values[section]}
        scenarios = self.values.get("scenarios")
        if isinstance(scenarios, str):
            scenarios = [scenarios]
        if isinstance(scenarios, list):
            scenarios = {str(name): {} for name in scenarios}
        if not isinstance(scenarios, dict):
            return
        self.values["scenarios"] = {scenario_name(name): value for name, value in scenarios.items()}
        if len(self.values["scenarios"]) < len(scenarios):
            raise self.error(("scenarios",), f"{list(scenarios)} names a scenario twice. Keep one.")
        for known, place in list(self.places.items()):
            if len(known) > 1 and known[0] == "scenarios":
                self.places.setdefault((known[0], scenario_name(known[1]), *known[2:]), place)

    def error(self, key: Key, message: str) -> InputError:
        """Makes an error that names the place where the key, or else the nearest section around it, was written."""
        outwards = (key[:depth] for depth in range(len(key), 0, -1))
        place = next((self.places[known] for known in outwards if known in self.places), self.name)
        return InputError(f"{place}: {shown_key('.'.join(key))}: {message}" if key else f"{place}: {message}")

    def explain(self, invalid: ValidationError) -> InputError:
        lines = [str(self.error(*_key_and_message(problem))) for problem in invalid.errors()]
        return InputError("\n".join(dict.fromkeys(lines)))


def shown_key(key: str) -> str:
    """Returns a dotted key, less any secret that a slip such as `{x-api-key:SECRET}` has joined to it."""
    return re.sub(r"(?s)^((?:nodes|serve)\b[\w.-]*)[^\w.-].*", r"\1...", key)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(name))


def editable_copy(value: Any) -> Any:
    """Returns a copy in dicts and lists, which the document may edit."""
    if isinstance(value, Mapping):
        return {key: editable_copy(inner) for key, inner in value.items()}
    return [editable_copy(inner) for inner in value] if isinstance(value, list | tuple) else value


def _key_and_message(problem: ErrorDetails) -> tuple[Key, str]:
    key = tuple(str(part) for part in problem["loc"])
    context = problem.get("ctx", {})
    if file := _PRIVATE_FILE.match(".".join(key)):
        return tuple(file[0].split(".")), (
            "names no file, or an empty one. Give the file's path and not what it holds; in a config it starts "
            "from that file's folder."
        )
    shown = "this value" if _may_hold_secret(key) else _shown(problem["input"])
    match problem["type"]:
        case "key":
            key = (*key, str(context["key"]))
            if shown_key(".".join(key)) != ".".join(key):
                return key, "is not a key. Write `key: value`, with a space after the colon."
            return key, context["message"]
        case "value_error":
            return key, str(context["error"])
        case "missing":
            return key, "is required. Add it."
        case "model_type" | "dict_type":
            return key, f"{shown} is not a section. Write `key: value` pairs under it."
    wanted = problem["msg"].replace("Input should be", "It should be").split(", unable to")[0]
    return key, f"{shown} is not allowed. {wanted}."


def _may_hold_secret(key: Key) -> bool:
    return key in _SECTIONS_WITH_SECRETS or key[:2] in _KEYS_WITH_QUERIES or any(map(is_secret_name, key))


def _shown(value: Any) -> str:
    if value is None:
        return "an empty value"
    text = f"{value:g}" if isinstance(value, float) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
