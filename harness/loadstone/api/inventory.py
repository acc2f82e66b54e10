"""Lists the presets, plugins and options, from the same schemas that check a config."""

from dataclasses import replace
from typing import TypedDict, get_args

from pydantic.fields import FieldInfo

from loadstone.config.presets import preset_names, preset_summary
from loadstone.config.schema import Config
from loadstone.sdk.errors import InputError
from loadstone.sdk.options import Options
from loadstone.toolkit.registry import DATASETS, MODELS, PROTOCOLS, Family


class OptionEntry(TypedDict):
    default: str
    help: str


class PluginEntry(TypedDict):
    summary: str
    options: dict[str, OptionEntry]


class Catalog(TypedDict):
    # Presets and protocols have only a summary.
    presets: dict[str, str]
    models: dict[str, PluginEntry]
    datasets: dict[str, PluginEntry]
    protocols: dict[str, str]
    config: dict[str, OptionEntry]


def build_catalog() -> Catalog:
    return Catalog(
        presets={name: preset_summary(name) for name in preset_names()},
        models=_plugins(MODELS),
        datasets=_plugins(DATASETS),
        protocols={name: plugin["summary"] for name, plugin in _plugins(PROTOCOLS).items()},
        config=_config_keys(),
    )


def own_options(kind: str) -> dict[str, OptionEntry]:
    """List the options of a user's own class, such as `my_file.py:MyClass`."""
    plugin = replace(MODELS, noun="model, data set or protocol", base=object).find(MODELS.absolute(kind))
    return _options(getattr(plugin, "Options", Options))


def _config_keys() -> dict[str, OptionEntry]:
    """List the schema's keys, and then those that installed protocols add to `nodes`."""
    keys = _options(Config)
    for protocol in _plugins(PROTOCOLS).values():
        for name, option in protocol["options"].items():
            keys.setdefault(f"nodes.{name}", option)
    return keys


def _plugins(family: Family) -> dict[str, PluginEntry]:
    plugins = {}
    for name in family.names():
        try:
            plugin = family.find(name)
            plugins[name] = PluginEntry(
                summary=(plugin.__doc__ or "").strip().split("\n")[0],
                options=_options(getattr(plugin, "Options", Options)),
            )
        except InputError as error:
            plugins[name] = PluginEntry(summary=str(error), options={})
    return plugins


def _options(schema: type[Options], prefix: str = "") -> dict[str, OptionEntry]:
    options: dict[str, OptionEntry] = {}
    for name, field in schema.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Options)), None)
        if section and not field.description:
            options |= _options(section, f"{prefix}{name}.")
        else:
            help_text = " ".join((field.description or "").split())
            options[prefix + name] = OptionEntry(default=_default(schema, name, field), help=help_text)
    return options


def _default(schema: type[Options], name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = schema.model_construct().model_dump(mode="json", include={name}, warnings=False)[name]
    if value is None:
        return "auto" if "`auto`" in (field.description or "") else ""
    if value in ({}, []):
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)
