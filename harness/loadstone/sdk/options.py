"""Defines the strict schema that config sections and plugin options share."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from loadstone.sdk.errors import suggest

_MOST_UNKNOWN_KEYS_SHOWN = 5


class FileText(str):
    """Holds text from a config file with that file's folder, in case the text turns out to be a path."""

    folder: Path


def resolve_path(text: str | Path) -> Path:
    """Makes a path absolute. One in a config starts from its folder, and any other from the working folder."""
    folder = text.folder if isinstance(text, FileText) else Path.cwd()
    return folder / Path(text).expanduser()


def key_error(key: object, message: str) -> PydanticCustomError:
    """Makes the error that a section's validator raises about one of its keys."""
    return PydanticCustomError("key", "{message}", {"key": key, "message": message})


class Options(BaseModel):
    """Subclass this to declare options. A docstring under a field is its help text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if value is None:
            return {}
        if isinstance(value, dict) and (unknown := [key for key in value if key not in cls.model_fields]):
            # A slip such as `{token:SECRET}` joins a value to its key.
            names = [str(key).partition(":")[0] for key in unknown[:_MOST_UNKNOWN_KEYS_SHOWN]]
            problems = [
                f"'{name}:' needs a space after the colon."
                if name in cls.model_fields
                else f"unknown key '{name}'. {suggest(name, cls.model_fields)}"
                for name in names
            ]
            raise key_error(unknown[0], " Also: ".join(problems))
        return value


def any_path(value: Any) -> Path:
    if type(value) in (int, float):
        value = str(value)
    if not isinstance(value, str | Path) or not str(value):
        raise ValueError(f"{value!r} is not a path. Write the path as text.")
    return resolve_path(value)


def _input_path(value: Any) -> Path:
    path = any_path(value)
    # Path.exists would raise for text that is too long to be a name.
    if not os.path.exists(path):  # noqa: PTH110
        raise ValueError(f"{path} does not exist. Correct the path; in a config it starts from that file's folder.")
    return path


def _input_file(value: Any) -> Path:
    path = _input_path(value)
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file in it.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty. Copy or download it again.")
    return path


def _input_files(value: Any) -> list[Path]:
    patterns = value if isinstance(value, list) and value else [value]
    return [_input_file(path) for pattern in patterns for path in _expand_glob(any_path(pattern))]


def _expand_glob(pattern: Path) -> list[Path]:
    """Returns the files that match. If none does, returns the pattern, so that the error names it."""
    if pattern.exists():
        return [pattern]
    matches = Path(pattern.anchor).glob(str(pattern.relative_to(pattern.anchor)))
    return sorted(match for match in matches if match.is_file()) or [pattern]


def _name_or_folder(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    path = any_path(value)
    if path.is_dir():
        return str(path)
    if path.exists() or str(value).startswith(("/", ".", "~")):
        raise ValueError(f"{path} is not a folder. Name a checkpoint's folder, or a model on the hub.")
    return str(value)


InputFile: TypeAlias = Annotated[Path, BeforeValidator(_input_file)]
# From a path, a glob or a list of either.
InputFiles: TypeAlias = Annotated[list[Path], BeforeValidator(_input_files)]
InputPath: TypeAlias = Annotated[Path, BeforeValidator(_input_path)]
NameOrFolder: TypeAlias = Annotated[str, BeforeValidator(_name_or_folder)]
