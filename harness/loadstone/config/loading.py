"""Layers a file or preset, a user.conf, flags and a round's rules into one checked config."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from loadstone.config.document import Document, plain
from loadstone.config.enforcement import benchmark_name, enforce_rules
from loadstone.config.presets import preset_names, preset_text
from loadstone.config.rules import BENCHMARKS
from loadstone.config.scenarios import NAMES, scenario_name
from loadstone.config.schema import Config
from loadstone.config.text_files import read_text
from loadstone.config.user_conf import read_user_conf
from loadstone.config.yaml_reader import read_document
from loadstone.errors import InputError, suggest

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Flags:
    """What the command line, or the Python API's arguments, add to the file."""

    overrides: Mapping[str, Any] = field(default_factory=dict)
    scenarios: Sequence[str] = ()
    mode: str | None = None
    qps: float | str | None = None
    duration: str | None = None
    user_conf: str | Path | None = None
    out: str | Path | None = None


@dataclass(frozen=True)
class Loaded:
    name: str
    config: Config
    warnings: list[str]


def load_run_config(source: Source, flags: Flags) -> Loaded:
    document = _read(source)
    _apply_flags(document, flags)
    config = _validate(document)
    for section in ("dataset", "model"):
        if getattr(config, section) is None:
            raise document.error((section,), "is required. Add it; `loadstone list` shows the kinds.")
    warnings: list[str] = []
    if config.user_conf:
        benchmark = benchmark_name(config)
        model = BENCHMARKS[benchmark].conf_name if benchmark else None
        names = [scenario.name for scenario in config.scenarios.chosen()]
        settings, warnings = read_user_conf(config.user_conf, model, names)
        for setting in settings:
            document.set(("scenarios", setting.scenario, setting.key), setting.value, setting.place)
        _apply_flags(document, flags)
        config = _validate(document)
    if config.rules:
        warnings += enforce_rules(config, config.rules, document)
        config = _validate(document)
    return Loaded(Path(document.name).stem, config, warnings)


def _read(source: Source) -> Document:
    if isinstance(source, Mapping):
        document = Document("config", plain(source))
    elif (path := Path(source).expanduser()).exists() and not path.is_dir():
        document = read_document(read_text(path), str(source), path.absolute().parent)
    elif str(source) in preset_names():
        document = read_document(preset_text(str(source)), str(source), Path.cwd())
    elif path.is_dir():
        raise InputError(f"{source} is a folder. Name a config file, such as {path / 'config.yaml'}.")
    else:
        remedy = "Check the path." if path.suffix else suggest(str(source), preset_names())
        raise InputError(f"there is no file or preset '{source}'. {remedy}")
    document.expand_shorthand()
    return document


def _apply_flags(document: Document, flags: Flags) -> None:
    for key, value in flags.overrides.items():
        document.set(tuple(key.split(".")), value, "--set")
    for key in ("mode", "user_conf", "out"):
        if (value := getattr(flags, key)) is not None:
            document.set((key,), value, f"--{key.replace('_', '-')}")
    chosen = _choose_scenarios(document, flags.scenarios)
    if flags.duration is not None:
        for name in chosen:
            document.set(("scenarios", name, "min_duration"), flags.duration, "--duration")
    if flags.qps is not None:
        if "Server" not in chosen:
            raise InputError("--qps sets the Server scenario's rate, but Server is not run. Add --scenario Server.")
        document.set(("scenarios", "Server", "qps"), flags.qps, "--qps")


def _choose_scenarios(document: Document, asked: Sequence[str]) -> list[str]:
    written = document.values.get("scenarios") or {}
    if not isinstance(written, dict):
        return []
    names = [scenario_name(name) for name in asked]
    for name in names:
        if name not in NAMES:
            raise InputError(f"--scenario: unknown scenario '{name}'. {suggest(name, NAMES)}")
    chosen = names or list(written) or ["Offline"]
    # Misspelt scenarios stay, so that validation reports them even when they are not chosen.
    kept = [*chosen, *(name for name in written if name not in NAMES)]
    document.values["scenarios"] = {name: written.get(name) for name in kept}
    return chosen


def _validate(document: Document) -> Config:
    try:
        return Config.model_validate(document.values)
    except ValidationError as error:
        raise document.explain(error) from None
