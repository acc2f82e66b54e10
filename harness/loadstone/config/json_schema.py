"""Describes a config as JSON Schema, for editors. It checks keys and simple values; only a run checks all."""

import inspect
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from loadstone.config.scenarios import NAMES
from loadstone.config.schema import Config
from loadstone.sdk.errors import InputError
from loadstone.sdk.options import Options
from loadstone.sdk.units import none_for_auto, parse_duration, read_number
from loadstone.toolkit.registry import DATASETS, MODELS, PROTOCOLS, Family

_NULL = {"type": "null"}
_TIME = {"anyOf": [{"type": "string", "pattern": r"^[\d_.eE+-]+ *[a-zA-Z\u00b5\u03bc]+$"}, {"const": 0}]}
_OWN_PLUGIN = {"type": "string", "pattern": ":"}


class _AsWritten(GenerateJsonSchema):
    """Describes what may be written, which is more than the types that it is read into."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner, reader = self.generate_inner(schema["schema"]), schema["function"]["function"]
        if reader is parse_duration:
            return dict(_TIME)
        if reader is none_for_auto:
            return {"anyOf": [inner, {"const": "auto"}]}
        # A method is a section's own check. A section with a short form says so in its `json_schema_extra`.
        if reader is read_number or inspect.ismethod(reader):
            return inner
        # Any other reader takes a shorthand, such as one name for a list of them.
        return {"anyOf": [inner, {"type": ["string", "number", "boolean", "array", "object"]}]}

    function_wrap_schema = function_before_schema

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return {}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        # A name such as 1.5 needs no quotes.
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        # A default is held in other units than it is written in, so `model_schema` adds it.
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        section: type[BaseModel] = schema["cls"]
        described = super().model_schema(schema)
        # A flag may supply any key, and a section may be empty.
        described.pop("required", None)
        if described["type"] == "object":
            described["type"] = ["object", "null"]
        defaults = section.model_construct().model_dump(mode="json", warnings=False)
        for name, key in described["properties"].items():
            if isinstance(defaults.get(name), str | int | float):
                key["default"] = defaults[name]
        return described


def config_schema() -> JsonSchemaValue:
    plugins = {family: _options_of(family) for family in (MODELS, DATASETS, PROTOCOLS)}
    sections: list[type[Options]] = [Config]
    sections += dict.fromkeys(options for family in plugins.values() for options in family.values())
    links, whole = models_json_schema([(each, "validation") for each in sections], schema_generator=_AsWritten)
    definitions = whole["$defs"]
    described = {each: definitions.pop(links[each, "validation"]["$ref"].rpartition("/")[2]) for each in sections}
    keys = described[Config]["properties"]
    for name, family in (("model", MODELS), ("dataset", DATASETS)):
        kinds = {kind: described[options] for kind, options in plugins[family].items()}
        keys[name] = {"description": keys[name]["description"], **_plugin_section(kinds)}
    _add_protocols(definitions["Nodes"], {kind: described[options] for kind, options in plugins[PROTOCOLS].items()})
    definitions["Scenarios"] |= {"type": ["object", "null", "array", "string"], "items": {"enum": list(NAMES)}}
    about = {"$schema": _AsWritten.schema_dialect, "title": "A Loadstone config"}
    return {**described[Config], **about, "$defs": definitions}


def _options_of(family: Family) -> dict[str, type[Options]]:
    found = {}
    for name in family.names():
        # `loadstone list` says why one cannot be imported.
        with suppress(InputError):
            found[name] = family.find(name).Options
    return {name: each for name, each in found.items() if isinstance(each, type) and issubclass(each, Options)}


def _plugin_section(kinds: dict[str, JsonSchemaValue]) -> JsonSchemaValue:
    """A kind alone, or a section whose keys depend on its kind."""
    kind = {"anyOf": [{"enum": list(kinds)}, _OWN_PLUGIN]}
    cases = [
        {
            "if": {"type": "object", "required": ["kind"], "properties": {"kind": {"const": name}}},
            "then": {"properties": {"kind": {}, **options["properties"]}, "additionalProperties": False},
        }
        for name, options in kinds.items()
    ]
    return {"anyOf": [kind, _NULL, {"type": "object"}], "properties": {"kind": kind}, "allOf": cases}


def _add_protocols(nodes: JsonSchemaValue, protocols: dict[str, JsonSchemaValue]) -> None:
    """A URL may imply the protocol, so any one's keys are allowed. Under a user's own, all keys are."""
    keys = nodes["properties"]
    common = set(keys)
    for options in protocols.values():
        for name in options["properties"].keys() - common:
            key = options["properties"][name]
            keys.setdefault(name, {"description": key.get("description", ""), "anyOf": []})["anyOf"].append(key)
    keys["protocol"]["anyOf"] = [{"enum": list(protocols)}, _OWN_PLUGIN]
    del nodes["additionalProperties"]
    nodes["if"] = {"required": ["protocol"], "properties": {"protocol": _OWN_PLUGIN}}
    nodes["else"] = {"propertyNames": {"enum": sorted(keys)}}
