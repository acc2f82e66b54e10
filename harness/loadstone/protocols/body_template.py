"""Fills `nodes.body`, in which `"{name}"` stands for one of a sample's inputs."""

import base64
import string
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from loadstone.config.network import Secret
from loadstone.protocols.http_bodies import File, as_file, as_text, decoded_text, json_body
from loadstone.protocols.instances import nested
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.signature import Arrays

_BASE64, _JSON = "base64", "json"
_FORM = 'Write "{name}", "{name:base64}" or "{name:json}" for an input, and double a brace that is only text.'


@dataclass(frozen=True)
class _Placeholder:
    name: str
    encoding: str | None


@dataclass(frozen=True)
class _Text:
    """Holds text that has placeholders within it."""

    parts: list[str | _Placeholder]


@dataclass(frozen=True)
class _Rows:
    """Holds the only entry of a list, which is repeated for each of a sample's items."""

    entry: "_Part"


_Part: TypeAlias = "_Placeholder | _Text | _Rows | Secret | dict[str, _Part] | list[_Part] | str | float | None"


class BodyTemplate:
    def __init__(self, written: JsonValue) -> None:
        """Raises ValueError if a placeholder is malformed."""
        self._names: list[str] = []
        self._secrets: list[Secret] = []
        self._secret_values: dict[str | None, str] = {}
        # YAML reads `{name}` without quotes as an object with one null.
        self._perhaps_unquoted: set[str] = set()
        self._root = self._parse(written)
        self.inputs = list(dict.fromkeys(self._names))

    def read_secrets(self) -> list[str]:
        """Reads each `{env: NAME}`, which `fill` then uses, and gives the values."""
        self._secret_values = {secret.env: secret.read() for secret in self._secrets}
        return list(self._secret_values.values())

    def fill(self, sample: Arrays) -> Any:
        if not self._perhaps_unquoted.isdisjoint(sample):
            name = min(self._perhaps_unquoted.intersection(sample))
            raise InputError(
                f'nodes.body has {{{name}}} without quotes, which YAML reads as an object. Write "{{{name}}}"'
            )
        return self._fill(self._root, sample)

    def _parse(self, written: JsonValue) -> _Part:
        if isinstance(written, str):
            return self._parse_text(written)
        if isinstance(written, list):
            names_before = len(self._names)
            entries = [self._parse(entry) for entry in written]
            is_rows = len(entries) == 1 and len(self._names) > names_before
            return _Rows(entries[0]) if is_rows else entries
        if not isinstance(written, dict):
            return written
        if list(written) == ["env"]:
            self._secrets.append(Secret.model_validate(written))
            return self._secrets[-1]
        if list(written.values()) == [None]:
            self._perhaps_unquoted.update(written)
        return {key: self._parse(value) for key, value in written.items()}

    def _parse_text(self, text: str) -> _Part:
        try:
            pieces = list(string.Formatter().parse(text))
        except ValueError:
            raise ValueError(f"has a brace that is not closed or not opened. {_FORM}") from None
        parts: list[str | _Placeholder] = []
        for literal, name, encoding, conversion in pieces:
            if literal:
                parts.append(literal)
            if name is None:
                continue
            if not name or conversion or encoding not in ("", _BASE64, _JSON):
                raise ValueError(f"has braces around something that is not an input's name. {_FORM}")
            self._names.append(name)
            parts.append(_Placeholder(name, encoding))
        return parts[0] if len(parts) == 1 else _Text(parts)

    def _fill(self, part: _Part, sample: Arrays) -> Any:
        if isinstance(part, _Placeholder):
            return _value_for(part, sample)
        if isinstance(part, _Text):
            return "".join([as_text(self._fill(piece, sample)) for piece in part.parts])
        if isinstance(part, _Rows):
            items = range(max(map(len, sample.values())))
            rows = [{name: array[item : item + 1] for name, array in sample.items()} for item in items]
            return [self._fill(part.entry, row) for row in rows]
        if isinstance(part, dict):
            return {key: self._fill(value, sample) for key, value in part.items()}
        if isinstance(part, list):
            return [self._fill(entry, sample) for entry in part]
        return self._secret_values[part.env] if isinstance(part, Secret) else part


def input_value(array: NDArray[Any]) -> Any:
    """Gives an input as numbers, text or files. A lone item loses its axis."""
    if len(array) == 1:
        array = array[0, ...]
    if not array.dtype.hasobject:
        return nested(array)
    return np.array([_text_or_file(content) for content in array.flat], object).reshape(array.shape).tolist()


def _text_or_file(content: bytes | File) -> str | File:
    if isinstance(content, File):
        return content
    text = decoded_text(content)
    return File(content) if text is None else text


def _value_for(placeholder: _Placeholder, sample: Arrays) -> Any:
    if placeholder.name not in sample:
        raise InputError(f"nodes.body names the input '{placeholder.name}'. {suggest(placeholder.name, sample)}")
    value = input_value(sample[placeholder.name])
    if placeholder.encoding == _JSON:
        return json_body(value).content.decode()
    return _in_base64(value) if placeholder.encoding == _BASE64 else value


def _in_base64(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_base64(entry) for entry in value]
    return base64.b64encode(as_file(value).content).decode()
