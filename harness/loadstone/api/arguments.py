"""Checks the arguments that are no config keys."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from loadstone.sdk.errors import InputError


def checked(flag: str, value: object, kind: Any, wanted: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValueError:
        raise InputError(f"{flag}: '{value}' is not allowed. Write {wanted}.") from None


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
