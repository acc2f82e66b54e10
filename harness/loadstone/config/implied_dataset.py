"""Chooses the kind of a data set that names none."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loadstone.config.addresses import without_routes
from loadstone.config.document import Document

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


def imply_prompts(document: Document) -> None:
    """Makes the data set one of prompts if the nodes speak OpenAI's protocols. Call it once the flags are applied."""
    nodes, section = document.values.get("nodes"), document.values.get("dataset")
    # A fault in the URLs is reported when the config is checked.
    with suppress(ValueError):
        if isinstance(nodes, dict) and str(without_routes(nodes).get("protocol")).lower().startswith("openai-"):
            assert isinstance(section, dict)
            section["kind"] = "prompts" if section.get("path") else "synthetic-prompts"
