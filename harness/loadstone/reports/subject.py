"""Says what was measured, on what and when."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from loadstone.sdk.units import counted
from loadstone.store.saved import Saved


@dataclass(frozen=True)
class Subject:
    name: str
    # The name, with how it was run.
    model: str
    # Each is empty if it is not known.
    data: str
    machine: str
    date: str
    commit: str

    def line(self) -> str:
        return "; ".join(filter(None, [self.model, self.data, self.machine, self.date, self.commit]))


def subject_of(saved: Saved) -> Subject:
    summary, config = saved.summary, saved.document
    commit = f"commit {summary.commit[:12]}" if summary.commit else ""
    if summary.uncommitted_changes:
        commit += ", with uncommitted changes"
    nodes = _section(config, "nodes")
    name = str(
        _name(_section(config, "model")) or nodes.get("model") or ", ".join(nodes.get("urls") or ()) or "the server"
    )
    model = f"{name} ({details})" if (details := _details(saved, config)) else name
    return Subject(name, model, _data(saved, config), _machines(saved), date_text(summary.date), commit)


def date_text(date: str | None) -> str:
    with suppress(ValueError):
        return f"{datetime.fromisoformat(date or '').astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return date or ""


def _details(saved: Saved, config: dict[str, Any]) -> str:
    model, nodes, results = _section(config, "model"), _section(config, "nodes"), saved.summary.results
    # A matrix's first result need not be of the cell whose config it keeps.
    resolved = results[0].settings.get("model") if results and saved.summary.command != "matrix" else None
    details = [(resolved or model).get(key) for key in ("runtime", "precision")]
    if count := max((len(result.nodes) for result in results), default=0):
        details.append(f"{counted(count, 'node')} over {nodes.get('protocol')}")
    return ", ".join(map(str, filter(None, details)))


def _data(saved: Saved, config: dict[str, Any]) -> str:
    if not (dataset := _section(config, "dataset")):
        return ""
    settings = next((result.settings for result in saved.summary.results), {})
    name = "generated inputs" if settings.get("generated_inputs") else _name(dataset)
    return f"{name}, {counted(total, 'sample')}" if (total := settings.get("total_samples")) else name


def _machines(saved: Saved) -> str:
    here, nodes = _machine(saved.system), [node for node in saved.system.get("nodes") or () if node]
    if not any(result.nodes for result in saved.summary.results):
        return here
    theirs = " and ".join(dict.fromkeys(map(_machine, nodes))) or "a server whose hardware is not known"
    return f"{here}, which also made the load" if theirs == here else f"{theirs}, under load from {here}"


def _machine(system: dict[str, Any]) -> str:
    cpu = _section(system, "cpu")
    parts = [system.get("name") or system.get("hostname"), cpu.get("model")]
    if cores := cpu.get("usable"):
        parts.append(counted(cores, "core"))
    gpus = [str(gpu.get("name")) for gpu in system.get("gpus") or ()]
    parts += [f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)]
    return ", ".join(map(str, filter(None, parts)))


def _name(section: dict[str, Any]) -> str:
    if isinstance(path := section.get("path"), str):
        return PurePath(path).name.removesuffix(".pickle")
    name = str(section.get("name") or section.get("kind") or "").rpartition(":")[2]
    return PurePath(name).name if name.startswith("/") else name


def _section(document: dict[str, Any], name: str) -> dict[str, Any]:
    section = document.get(name)
    return section if isinstance(section, dict) else {}
