"""Chooses the kind of a data set that names none."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from loadstone.config.addresses import without_routes
from loadstone.config.choice import Choice
from loadstone.config.document import Document
from loadstone.sdk.errors import InputError
from loadstone.sdk.options import resolve_path
from loadstone.sdk.text_files import read_lines
from loadstone.toolkit.registry import MODELS

_DATA_FILES = {
    ".csv": "table",
    ".tsv": "table",
    ".parquet": "table",
    ".jsonl": "jsonl",
    ".json": "jsonl",
    ".npz": "npz",
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
# For each task, the data set that reads a path which is not a table's.
_OWN_FORMATS = {
    "text-classifier": "table",
    "embedder": "table",
    "reranker": "table",
    "token-classifier": "conll",
    "speech": "librispeech",
    "detector": "coco",
}
_PROTOCOL_TASKS = {"openai-transcriptions": "speech"}
# A genre, a source, a year, a number and a score; or GLUE's header.
_STS_LINE = re.compile(r"[^\t]*\t[^\t]*\t\d{4}[^\t]*\t\d+\t\d([.,]\d+)?\t|index\tgenre\tfilename\tyear\t")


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


def imply_for_task(document: Document, *, from_checkpoint: bool) -> None:
    """Gives a task the data set that reads its file. Call it once the flags are applied, if the kind is ours."""
    section, protocol = document.values.get("dataset"), _protocol(document)
    if not isinstance(section, dict):
        return
    model = document.values.get("model")
    task = str(model.get("kind")).lower() if isinstance(model, dict) else _PROTOCOL_TASKS.get(protocol or "")
    path = section.get("path")
    is_table = str(path).lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)
    if path and (task in ("embedder", "reranker") or protocol == "openai-embeddings") and _holds_sts(path):
        section["kind"] = "sts"
    elif path and task in _OWN_FORMATS:
        section["kind"] = "table" if is_table else _OWN_FORMATS[task]
    elif from_checkpoint and task == "bert":
        section["kind"] = "squad"
    elif from_checkpoint and task == "image":
        section["kind"] = "table" if is_table else "imagenet"
    elif task in _OWN_FORMATS:
        section["kind"] = "synthetic"


def _holds_sts(path: object) -> bool:
    # A fault in the path is reported when the config is checked.
    with suppress(InputError, StopIteration, TypeError, ValueError):
        _, line = next(read_lines(resolve_path(cast(str, path))))
        return bool(_STS_LINE.match(line))
    return False


def _protocol(document: Document) -> str | None:
    nodes = document.values.get("nodes")
    # A fault in the URLs is reported when the config is checked.
    with suppress(ValueError):
        if isinstance(nodes, dict) and (protocol := without_routes(nodes).get("protocol")):
            return str(protocol).lower()
    return None


def imply_for_language_model(document: Document, *, kind_is_ours: bool) -> None:
    """Gives a language model prompts for its data set, and its nodes a protocol. Call it once the flags are applied."""
    nodes, section = document.values.get("nodes"), document.values.get("dataset")
    generates, protocol = _names_language_model(document.values.get("model")), _protocol(document)
    if generates and not protocol and (isinstance(nodes, dict) or document.values.get("cluster")):
        document.set(("nodes", "protocol"), "openai-chat", "the language model")
    if kind_is_ours and (generates or str(protocol).startswith("openai-")):
        assert isinstance(section, dict)
        section["kind"] = "prompts" if section.get("path") else "synthetic-prompts"


def _names_language_model(section: object) -> bool:
    kind = section.get("kind") if isinstance(section, dict) else section
    # So is a kind that cannot be found.
    with suppress(InputError, ValueError):
        return isinstance(kind, str) and Choice(MODELS, MODELS.absolute(kind), {}).generates
    return False
