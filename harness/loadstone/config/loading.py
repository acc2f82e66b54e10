"""Layers a file or preset, a user.conf, flags and a round's rules into one checked config."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from loadstone.config.bounds import TOKEN_BOUND_KEYS
from loadstone.config.checkpoints import checkpoint_document, names_checkpoint
from loadstone.config.document import Document, editable_copy
from loadstone.config.enforcement import benchmark_name, enforce_rules, submitted_scenarios
from loadstone.config.implied_dataset import imply_dataset_kind, imply_for_language_model, imply_for_task
from loadstone.config.presets import preset_names, preset_text
from loadstone.config.scenarios import NAMES, scenario_name
from loadstone.config.schema import Config
from loadstone.config.user_conf import Setting, read_user_conf
from loadstone.config.yaml_reader import read_document
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.rounds import LATEST_ROUND
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.text_files import read_text

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
# Such a file may stand in for a config.
_MODEL_FILES = {".onnx": "onnx", ".pt": "torchscript", ".pt2": "torchscript"}


@dataclass(frozen=True)
class Flags:
    """Holds what the command line, or the Python API's arguments, add to the file."""

    overrides: Mapping[str, object] | None = None
    # A matrix's values for one cell, which come after the overrides.
    varied: Mapping[str, object] = field(default_factory=dict)
    scenarios: Sequence[str] = ()
    mode: str | None = None
    qps: float | str | None = None
    duration: str | None = None
    user_conf: str | Path | None = None
    out: str | Path | None = None
    nodes: Sequence[str] = ()
    protocol: str | None = None
    model: str | None = None
    label: str | None = None
    overwrite: bool = False
    # The round then chooses the scenarios, and its settings replace any that contradict them.
    submitting: bool = False
    # Config keys, each set by the flag that is named after its last part. None leaves a key alone.
    keys: Mapping[str, object] = field(default_factory=dict)
    # Keys of the file that do not apply.
    without: Sequence[str] = ()
    # If there is a bound on tokens or a demand, Server runs in place of `scenarios`.
    may_choose_server: bool = False


@dataclass(frozen=True)
class Loaded:
    """Holds a checked config, with what came to light while loading it."""

    name: str
    config: Config
    warnings: list[str]
    overwrite: bool
    # For each config key that the user.conf sets, its line there.
    user_conf_lines: Mapping[str, str] = field(default_factory=dict)
    # Where the config's file is, if it has one.
    folder: Path | None = None


def load_run_config(source: Source | None, flags: Flags) -> Loaded:
    if source is None and not flags.nodes and not flags.varied.keys() & {"nodes.urls", "model"}:
        raise InputError("name a config or a preset (`loadstone list` shows them), or a server with --node URL.")
    overrides = {**(flags.overrides or {}), **flags.varied}
    document = Document("nodes") if source is None else _read(source, overrides)
    from_checkpoint = source is not None and _is_checkpoint(source)
    if from_checkpoint and overrides.get("dataset.path") and document.values["model"]["kind"] != "llm":
        document.values["mode"] = "both"
    kind_is_ours = imply_dataset_kind(document, overrides)
    if flags.submitting and document.values.get("rules") is None:
        document.values["rules"] = {"round": LATEST_ROUND}
    _apply_flags(document, flags)
    imply_for_language_model(document, kind_is_ours=kind_is_ours)
    if kind_is_ours:
        imply_for_task(document, from_checkpoint=from_checkpoint)
    config = _validate(document)
    if flags.submitting:
        flags = replace(flags, scenarios=submitted_scenarios(config, document))
        _apply_flags(document, flags)
        config = _validate(document)
    _require(config, document, ["dataset"] if config.nodes.urls or config.nodes.command else ["dataset", "model"])
    if (flags.protocol or flags.model) and not config.over_network:
        raise InputError("--protocol and --model describe a server. Add --node URL, or use --set model.name=NAME.")
    if config.trace != "none" and (config.over_network or flags.submitting):
        raise document.error(
            ("trace",), "only a run in process can be traced, and it cannot be submitted. Remove this."
        )
    if config.trace != "none" and config.generates:
        raise document.error(("trace",), "a language model cannot be traced. Remove this.")
    if (offload := config.engine.offload) and offload.latency_table and "accuracy" in config.modes:
        raise document.error(
            ("engine", "offload", "latency_table"), "a stand-in gives no real answers. Set mode: performance."
        )
    warnings: list[str] = []
    settings: list[Setting] = []
    if config.user_conf:
        benchmark, interactive = benchmark_name(config), bool(config.rules and config.rules.interactive)
        model = BENCHMARKS[benchmark].name_in_conf(interactive) if benchmark else None
        names = [scenario.name for scenario in config.scenarios.chosen()]
        settings, warnings = read_user_conf(config.user_conf, model, names)
        for setting in settings:
            document.set(("scenarios", setting.scenario, setting.key), setting.value, setting.place)
        _apply_flags(document, flags)
        config = _validate(document)
    if config.rules:
        warnings += enforce_rules(config, config.rules, document, override=flags.submitting)
        config = _validate(document)
    # A flag may have replaced a line's value.
    lines = {
        f"scenarios.{setting.scenario}.{setting.key}": setting.place
        for setting in settings
        if document.places.get(("scenarios", setting.scenario, setting.key)) == setting.place
    }
    name = Path(document.name).resolve().name if from_checkpoint else Path(document.name).stem
    folder = Path(document.name).parent if isinstance(source, str | os.PathLike) else None
    return Loaded(name, config, warnings, flags.overwrite, lines, folder)


def load_serve_config(source: Source, overrides: Mapping[str, object], **flags: object) -> Config:
    """Loads a node's config. `flags` are keys of the `serve` section."""
    document = _read(source, overrides)
    _apply_overrides(document, overrides)
    for key, value in flags.items():
        if value is not None:
            document.set(("serve", key), value, f"--{key}")
    # These may name files and secrets that exist only where the load is generated.
    for section in ("dataset", "nodes", "user_conf", "sweep", "submission"):
        document.values.pop(section, None)
    config = _validate(document)
    _require(config, document, ["model"])
    return config


def _require(config: Config, document: Document, sections: list[str]) -> None:
    for section in sections:
        if getattr(config, section) is None:
            raise document.error((section,), "is required. Add it; `loadstone list` shows the kinds.")


def _is_checkpoint(source: Source) -> bool:
    return not isinstance(source, Mapping) and names_checkpoint(str(source))


def _read(source: Source, overrides: Mapping[str, object]) -> Document:
    if isinstance(source, Mapping):
        document = Document("config", editable_copy(source))
    elif (path := Path(source).expanduser()).is_file() and (kind := _MODEL_FILES.get(path.suffix.lower())):
        document = Document(str(source), {"model": {"kind": kind, "path": path}})
    elif path.exists() and not path.is_dir():
        document = read_document(read_text(path), str(source), path.absolute().parent)
    elif str(source) in preset_names():
        document = read_document(preset_text(str(source)), str(source), Path.cwd())
    elif _is_checkpoint(source):
        asked, revision = overrides.get("model.kind"), overrides.get("model.revision")
        document = checkpoint_document(str(source), kind=asked, revision=revision)
    elif path.is_dir():
        raise InputError(f"{source} is a folder. Name a config file, such as {path / 'config.yaml'}.")
    else:
        remedy = "Check the path." if path.suffix else suggest(str(source), preset_names())
        raise InputError(f"there is no file or preset '{source}'. {remedy}")
    document.expand_shorthand()
    return document


def _apply_overrides(document: Document, overrides: Mapping[str, object], flag: str = "--set") -> None:
    for key, value in overrides.items():
        document.set(tuple(key.split(".")), value, flag)


def _apply_flags(document: Document, flags: Flags) -> None:
    _apply_overrides(document, flags.overrides or {})
    _apply_overrides(document, flags.varied, "--vary")
    for key in flags.without:
        document.remove(tuple(key.split(".")))
    for key, value in flags.keys.items():
        if value is not None:
            document.set(tuple(key.split(".")), value, f"--{key.rpartition('.')[2].replace('_', '-')}")
    if flags.nodes:
        for key in ("local", "command", "args"):
            document.remove(("nodes", key))
        document.set(("nodes", "urls"), flags.nodes, "--node")
    for key in ("protocol", "model"):
        if (value := getattr(flags, key)) is not None:
            document.set(("nodes", key), value, f"--{key}")
    for key in ("mode", "user_conf", "out", "label"):
        if (value := getattr(flags, key)) is not None:
            document.set((key,), value, f"--{key.replace('_', '-')}")
    asked = [flags.scenarios] if isinstance(flags.scenarios, str) else flags.scenarios
    if flags.may_choose_server and (_has_token_bound(document) or _has_demand(document)):
        asked = ["Server"]
    chosen = _choose_scenarios(document, asked)
    for key in ("latency_bound", *TOKEN_BOUND_KEYS):
        if flags.keys.get(f"scenarios.Server.{key}") is not None and "Server" not in chosen:
            flag = key.replace("_", "-")
            raise InputError(f"--{flag} bounds the Server scenario, but Server is not run. Add --scenario Server.")
    if flags.duration is not None:
        for name in chosen:
            document.set(("scenarios", name, "min_duration"), flags.duration, "--duration")
    if flags.qps is not None:
        if "Server" not in chosen:
            raise InputError("--qps sets the Server scenario's rate, but Server is not run. Add --scenario Server.")
        document.set(("scenarios", "Server", "qps"), flags.qps, "--qps")


def _has_token_bound(document: Document) -> bool:
    scenarios = document.values.get("scenarios")
    server = scenarios.get("Server") if isinstance(scenarios, dict) else None
    return isinstance(server, dict) and any(server.get(key) is not None for key in TOKEN_BOUND_KEYS)


def _has_demand(document: Document) -> bool:
    scale = document.values.get("scale")
    return isinstance(scale, dict) and scale.get("demand") is not None


def _choose_scenarios(document: Document, asked: Sequence[str]) -> list[str]:
    written = document.values.get("scenarios") or {}
    if not isinstance(written, dict):
        return []
    names = [scenario_name(name) for name in asked]
    for name in names:
        if name not in NAMES:
            raise InputError(f"--scenario: unknown scenario '{name}'. {suggest(name, NAMES)}")
    chosen = names or list(written) or ["Offline"]
    # Mistakes are reported even in scenarios that are not chosen.
    _validate(replace(document, values={"scenarios": written}))
    document.values["scenarios"] = {name: written.get(name) for name in chosen}
    return chosen


def _validate(document: Document) -> Config:
    try:
        return Config.model_validate(document.values)
    except ValidationError as error:
        raise document.explain(error) from None
