"""Decides whether YAML such as `1.10` or `no` is text, by the type of its key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel

from loadstone.sdk.options import FileText


class FileScalar(FileText):
    """Holds text that YAML reads as a boolean, or as a number that would be written back differently."""

    value: bool | float


def resolve_scalars(value: Any, annotation: Any) -> Any:
    """Leaves each FileScalar in the value as text if its key takes only text, and otherwise reads it as YAML does."""
    if isinstance(value, FileScalar):
        allowed = _allowed_by(annotation)
        own_types = (bool, Any) if isinstance(value.value, bool) else (int, float, Any)
        # An entry may be a literal, which takes the text that equals it.
        takes_text = any(entry in (str, Path, value) for entry in allowed)
        takes_own_type = any(entry in own_types for entry in allowed)
        return value if takes_text and not takes_own_type else value.value
    if isinstance(value, list):
        return [resolve_scalars(item, annotation) for item in value]
    if isinstance(value, dict):
        return {key: resolve_scalars(inner, _annotation_under(key, annotation)) for key, inner in value.items()}
    return value


def _annotation_under(key: Any, annotation: Any) -> Any:
    for kind in _allowed_by(annotation):
        if _is_mapping(kind):
            return get_args(kind)[-1]
        if isinstance(kind, type) and issubclass(kind, BaseModel) and key in kind.model_fields:
            return kind.model_fields[key].annotation
    return Any


def _allowed_by(annotation: Any) -> list[Any]:
    """Lists the types and literals that an annotation allows, alone or in a list."""
    arguments = get_args(annotation)
    if not arguments or _is_mapping(annotation):
        return [annotation]
    if get_origin(annotation) is Annotated:
        return _allowed_by(arguments[0])
    return [kind for argument in arguments for kind in _allowed_by(argument)]


def _is_mapping(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return isinstance(origin, type) and issubclass(origin, Mapping) and bool(get_args(annotation))
