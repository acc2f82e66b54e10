"""Protobuf messages from small tables, in a private pool so that they cannot clash with anyone's generated classes."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from loadstone.sdk.errors import InputError
from loadstone.toolkit.extras import require

require("grpc", "grpc")

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, struct_pb2  # noqa: E402

_Field = descriptor_pb2.FieldDescriptorProto


def build(messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]] | None = None) -> SimpleNamespace:
    """A message is written `1 name type, ...`, where `[type]` repeats and `{type}` maps strings to it."""
    pool, well_known = descriptor_pool.DescriptorPool(), struct_pb2.DESCRIPTOR
    pool.AddSerializedFile(well_known.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name="own.proto", package="own", syntax="proto3", dependency=[well_known.name]
    )
    for name, values in (enums or {}).items():
        file.enum_type.add(name=name, value=[{"name": key, "number": number} for key, number in values.items()])
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(str.split, fields.split(",")):
            if kind.startswith("{"):
                entry = message.nested_type.add(
                    name=f"{field.title().replace('_', '')}Entry", options={"map_entry": True}
                )
                _add(entry, 1, "key", "string")
                _add(entry, 2, "value", kind.strip("{}"))
                kind = f"[{name}.{entry.name}]"
            _add(message, int(number), field, kind)
    pool.Add(file)
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"own.{name}")) for name in messages}
    )


def from_json(body: bytes, message: Any) -> Any:
    try:
        return json_format.Parse(body, message)
    except (json_format.ParseError, ValueError) as error:
        raise InputError(
            f"it is not a {type(message).__name__} in proto JSON ({str(error).splitlines()[0]})"
        ) from error


def _add(message: Any, number: int, name: str, kind: str) -> None:
    field = message.field.add(
        name=name, number=number, label=_Field.LABEL_REPEATED if kind[0] == "[" else _Field.LABEL_OPTIONAL
    )
    # A leading ? marks a field whose being set matters, even at zero.
    if kind[0] == "?":
        field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
        message.oneof_decl.add(name=f"_{name}")
    kind = kind.strip("[]?")
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type_name = ".google.protobuf.Value" if kind == "Value" else f".own.{kind}"
