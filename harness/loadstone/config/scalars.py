"""Decides whether YAML such as `1.10` or `no` is text, by the type of its key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel

from loadstone.sdk.options import FileText


class FileScalar(FileText):
    """Text that YAML reads as a boolean, or as a number that would be written back differently."""

    value: bool | float


def settled(value: Any, annotation: Any) -> Any:
    """The value with each FileScalar in it left as text if its key takes only text, and otherwise as YAML reads it."""
    if isinstance(value, FileScalar):
        kinds = _kinds(annotation)
        takes_text = any(kind in (str, Path, value) for kind in kinds)
        own_kinds = (bool, Any) if isinstance(value.value, bool) else (int, float, Any)
        return value if takes_text and not any(kind in own_kinds for kind in kinds) else value.value
    if isinstance(value, list):
        return [settled(item, annotation) for item in value]
    if isinstance(value, dict):
        return {key: settled(inner, _annotation_under(key, annotation)) for key, inner in value.items()}
    return value


def _annotation_under(key: Any, annotation: Any) -> Any:
    for kind in _kinds(annotation):
        if _is_mapping(kind):
            return get_args(kind)[-1]
        if isinstance(kind, type) and issubclass(kind, BaseModel) and key in kind.model_fields:
            return kind.model_fields[key].annotation
    return Any


def _kinds(annotation: Any) -> list[Any]:
    """The types and literals that an annotation allows, alone or in a list."""
    arguments = get_args(annotation)
    if not arguments or _is_mapping(annotation):
        return [annotation]
    if get_origin(annotation) is Annotated:
        return _kinds(arguments[0])
    return [kind for argument in arguments for kind in _kinds(argument)]


def _is_mapping(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return isinstance(origin, type) and issubclass(origin, Mapping) and bool(get_args(annotation))
