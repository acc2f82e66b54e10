"""Reads YAML into a document, with line numbers, no duplicate keys and no runaway aliases."""

import re
from pathlib import Path

import yaml
from pydantic import JsonValue

from loadstone.config.document import Document, Key
from loadstone.config.scalars import FileScalar
from loadstone.sdk.errors import InputError
from loadstone.sdk.options import FileText

MAX_VALUES = 100_000
MAX_DEPTH = 32
_MERGE = "tag:yaml.org,2002:merge"
_TEXT_TAGS = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")
# The parser quotes an alias or a tag, which is how it reads a secret that starts with `*` or `!`.
_QUOTED_WORD = re.compile(r"(?s)(alias|tag|tag handle|anchor) ['\"].*")


def read_document(text: str, name: str, folder: Path) -> Document:
    reader = _Reader(name, folder)
    values = reader.read(text)
    if values is None:
        raise InputError(f"{name} is empty. Start from a preset: loadstone init synthetic")
    if not isinstance(values, dict):
        raise InputError(f"{name} is not a config: it needs sections such as `model:` and `dataset:`.")
    return Document(name, values, reader.places)


def read_value(text: str, name: str) -> JsonValue:
    """Reads one flag's value."""
    return _Reader(name, Path.cwd()).read(text)


class _Reader:
    def __init__(self, name: str, folder: Path) -> None:
        self.places: dict[Key, str] = {}
        self._name = name
        self._folder = folder
        self._value_count = 0

    def read(self, text: str) -> JsonValue:
        try:
            # Text pasted from a web page often has no-break spaces in its indentation and after colons.
            self._loader = yaml.SafeLoader(re.sub(r"(?m)(^|:)[ \xa0]+", lambda gap: gap[0].replace("\xa0", " "), text))
            node = self._loader.get_single_node()
            return None if node is None else self._convert(node, ())
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            problem, quoted_words = _QUOTED_WORD.subn(r"\1", str(error.problem))
            remedy = "Check the indentation, quotes and brackets there."
            if quoted_words:
                remedy = "If it is meant as text, put it in quotes."
            elif "'\\t'" in problem:
                remedy = "Use spaces, not tabs."
            # Not chained, since the parser's own error shows the line.
            raise InputError(f"{self._name}{line}: not valid YAML: {problem}. {remedy}") from None
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            reason = re.split(r"\n|: ['\"]", str(error))[0]
            raise InputError(f"{self._name}: not valid YAML: {reason}. Check that it is the right file.") from None

    def _convert(self, node: yaml.Node, key: Key) -> JsonValue:
        self._value_count += 1
        if self._value_count > MAX_VALUES or len(key) > MAX_DEPTH:
            raise InputError(
                f"{self._place(node)}: over {MAX_VALUES:,} values or {MAX_DEPTH} levels, with aliases "
                "expanded. Remove the nested or circular aliases."
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key, str(number))) for number, item in enumerate(node.value)]
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, JsonValue]:
        merged: dict[str, JsonValue] = {}
        own: dict[str, JsonValue] = {}
        for name_node, value_node in node.value:
            name = str(name_node.value)
            if name_node.tag == _MERGE:
                shared = self._convert(value_node, (*key, name))
                for section in shared if isinstance(shared, list) else [shared]:
                    if not isinstance(section, dict):
                        raise InputError(f"{self._place(name_node)}: `<<` needs a section. Give it an alias of one.")
                    merged = section | merged
            elif name in own:
                raise InputError(
                    f"{self._place(name_node)}: '{name}' is already set at {self.places[*key, name]}. Keep one."
                )
            else:
                self.places[*key, name] = self._place(name_node)
                own[name] = self._convert(value_node, (*key, name))
        return merged | own

    def _scalar(self, node: yaml.Node) -> JsonValue:
        value: JsonValue = node.value if node.tag in _TEXT_TAGS else self._loader.construct_object(node)
        # YAML 1.1 reads 010 as 8 and 1:30 as 90, which nobody means.
        misread = type(value) in (int, float) and (
            ":" in node.value or (node.value[0] == "0" and node.value[1:2].isdigit())
        )
        if value is None or (type(value) in (int, float) and str(value) == node.value):
            return value
        text = FileText(node.value)
        if isinstance(value, int | float) and not misread:
            text = FileScalar(node.value)
            text.value = value
        text.folder = self._folder
        return text

    def _place(self, node: yaml.Node) -> str:
        return f"{self._name}:{node.start_mark.line + 1}"
