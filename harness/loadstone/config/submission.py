"""Defines the `audit` and `submission` sections."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field

from loadstone.rules.audits import AuditTest
from loadstone.sdk.options import InputPath, Options, any_path


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,99}", name, re.ASCII):
        raise ValueError(f"'{name}' becomes a folder's name. Use only letters, digits, dots, hyphens and underscores.")
    return name


def _yes_or_no(value: object) -> object:
    """Give back the word that YAML took for a boolean."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value


_Name: TypeAlias = Annotated[str, AfterValidator(_folder_name)]
_Text: TypeAlias = Annotated[str, BeforeValidator(_yes_or_no)]
_TestName: TypeAlias = Annotated[AuditTest, BeforeValidator(lambda name: str(name).upper())]
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Audit(Options):
    tests: Annotated[list[_TestName], _ONE_OR_MORE] = Field(default_factory=list)
    """`TEST01`, `TEST04` or `TEST06`. Without it, the benchmark's; else TEST06 for a language model, or the others."""


class Submission(Options):
    submitter: _Name | None = None
    """The organisation."""
    system_name: _Name | None = None
    """The system's name in the tree."""
    model_name: _Name | None = None
    """The model's name in an open tree. Without it, the model's own."""
    status: Literal["available", "preview", "rdi"] | None = None
    """`available`, `preview` or `rdi`."""
    category: Literal["edge", "datacenter"] = "edge"
    """`edge` or `datacenter`. It decides the scenarios."""
    scenarios: list[str] = Field(default_factory=list)
    """In the open division, the scenarios to submit in place of the category's."""
    derivation: str | None = None
    """For the closed division: how the weights come from MLPerf's reference ones, calibration included."""
    system: dict[str, _Text] = Field(default_factory=dict)
    """Fields of the system description that cannot be detected, such as `cooling`. They also replace detected ones."""
    measurements: dict[str, _Text] = Field(default_factory=dict)
    """The same for measurements.json, such as `retraining`."""
    tree: Annotated[Path, BeforeValidator(any_path)] | None = None
    """Where the tree goes; other models and systems may share it. Without it, `submission` or `rehearsal`."""
    adopt: Annotated[list[InputPath], _ONE_OR_MORE] = Field(default_factory=list)
    """Earlier result folders, whose runs are used where they fit."""
    rehearsal: bool = False
    """Allow short runs and partial data, and mark the tree as not submittable."""
