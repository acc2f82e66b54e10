"""Holds the keys under `nodes` that the chosen protocol declares for itself."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from pydantic import create_model

from loadstone.config.scalars import resolve_scalars
from loadstone.sdk.options import Options, key_error
from loadstone.sdk.protocol import ServerOptions
from loadstone.toolkit.registry import PROTOCOLS


@dataclass(frozen=True)
class ProtocolOptions:
    """Keeps the options as written, so that they can be sent to a process that has yet to import the protocol."""

    protocol: str
    written: Mapping[str, object]

    def checked(self) -> ServerOptions:
        schema = _schema_of(self.protocol)
        return schema.model_validate(resolve_scalars(dict(self.written), schema))


def own_options(protocol: str, section: Mapping[str, object], common_keys: Collection[str]) -> ProtocolOptions | None:
    """Checks the protocol's part of a `nodes` section. Gives None if it declares no options of its own."""
    schema = _schema_of(protocol)
    if schema is ServerOptions:
        return None
    for key in schema.model_fields:
        if key in common_keys and key not in ServerOptions.model_fields:
            raise key_error("protocol", f"its option '{key}' is already a key of `nodes`. Give it another name.")
    _refuse_unknown_keys(section, [*common_keys, *schema.model_fields])
    options = ProtocolOptions(protocol, {key: value for key, value in section.items() if key in schema.model_fields})
    options.checked()
    return options


@cache
def _schema_of(protocol: str) -> type[ServerOptions]:
    schema = PROTOCOLS.find(protocol).Options
    # A plugin may have something else under this name.
    return schema if isinstance(schema, type) and issubclass(schema, ServerOptions) else ServerOptions


def _refuse_unknown_keys(section: Mapping[str, object], known: list[str]) -> None:
    """Checks all names together, so that a typo is met with the nearest key, whoever declares it."""
    any_values = create_model("Keys", __base__=Options, **dict.fromkeys(known, (object, None)))  # type: ignore[call-overload]
    any_values.model_validate(section)
