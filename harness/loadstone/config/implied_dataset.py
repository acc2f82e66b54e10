"""Chooses the kind of a data set that names none."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loadstone.config.addresses import without_routes
from loadstone.config.choice import Choice
from loadstone.config.document import Document
from loadstone.sdk.errors import InputError
from loadstone.toolkit.registry import MODELS

_DATA_FILES = {
    ".csv": "table",
    ".tsv": "table",
    ".parquet": "table",
    ".jsonl": "jsonl",
    ".json": "jsonl",
    ".npz": "npz",
}


def imply_dataset_kind(document: Document, overrides: Mapping[str, object]) -> bool:
    """Takes the kind from the data file's suffix. With no `dataset` at all, inputs are generated.

    Returns whether the kind was left to us.
    """
    written = document.values.get("dataset")
    section = {} if written is None else written
    if not isinstance(section, dict) or "kind" in section:
        return False
    path = overrides.get("dataset.path") or section.get("path")
    kind = _DATA_FILES.get(Path(str(path).lower().removesuffix(".gz")).suffix)
    if kind == "jsonl" and (
        "inputs_from" in section or any(key.startswith("dataset.inputs_from") for key in overrides)
    ):
        kind = "table"
    if kind or written is None:
        document.values["dataset"] = {"kind": kind or "synthetic", **section}
    return "dataset" not in overrides and "dataset.kind" not in overrides


def imply_for_language_model(document: Document, *, kind_is_ours: bool) -> None:
    """Gives a language model prompts for its data set, and its nodes a protocol. Call it once the flags are applied."""
    nodes, section = document.values.get("nodes"), document.values.get("dataset")
    generates = _names_language_model(document.values.get("model"))
    protocol = None
    # A fault in the URLs is reported when the config is checked.
    with suppress(ValueError):
        protocol = without_routes(nodes).get("protocol") if isinstance(nodes, dict) else None
    if generates and not protocol and (isinstance(nodes, dict) or document.values.get("cluster")):
        document.set(("nodes", "protocol"), "openai-chat", "the language model")
    if kind_is_ours and (generates or str(protocol).lower().startswith("openai-")):
        assert isinstance(section, dict)
        section["kind"] = "prompts" if section.get("path") else "synthetic-prompts"


def _names_language_model(section: object) -> bool:
    kind = section.get("kind") if isinstance(section, dict) else section
    # So is a kind that cannot be found.
    with suppress(InputError, ValueError):
        return isinstance(kind, str) and Choice(MODELS, MODELS.absolute(kind), {}).generates
    return False
