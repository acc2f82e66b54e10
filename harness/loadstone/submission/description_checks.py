"""Checks a tree's system descriptions and its measurements.json files."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import JsonValue

from loadstone.submission.descriptions import (
    MEASUREMENT_FIELDS,
    NETWORK_FIELDS,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    SYSTEM_TYPES,
    SystemDescription,
    is_blank,
)
from loadstone.submission.findings import Findings


def check_system(file: Path, division: str, submitter: str, findings: Findings) -> SystemDescription:
    """Check a system's description, and return as much of it as could be read."""
    system = SystemDescription(findings.read_object(file))
    if system.fields:
        fix = "Correct it; for `loadstone submit`, under submission.system."
        _check_filled("system", file, system.fields, REQUIRED_FIELDS, fix, findings)
        for fault in _system_faults(system, division, submitter):
            findings.add("system", file, fault, fix)
    return system


def check_measurements(file: Path, findings: Findings) -> str:
    """Check a measurements.json, and return the fingerprints that `submit` wrote in it, if any."""
    measurements = findings.read_object(file)
    if measurements:
        _check_filled("measurements", file, measurements, MEASUREMENT_FIELDS, "Fill it in.", findings)
    return str(measurements.get("fingerprints", ""))


def _check_filled(
    code: str, file: Path, content: Mapping[str, JsonValue], keys: tuple[str, ...], fix: str, findings: Findings
) -> None:
    for key in keys:
        if is_blank(value := content.get(key)):
            # MLCommons accepts a space as a value.
            findings.add(code, file, f"'{key}' is missing or empty.", fix, refuse=not str(value).isspace())


def _system_faults(system: SystemDescription, division: str, submitter: str) -> Iterator[str]:
    fields = system.fields
    network_fields = NETWORK_FIELDS if fields.get("is_network") or division == "network" else ()
    for key in (*OPTIONAL_FIELDS, *network_fields):
        if key not in fields:
            yield f"'{key}' is missing."
    choices = {"division": [division], "submitter": [submitter.lower()], "status": ["available", "preview", "rdi"]}
    for key, allowed in choices.items():
        if fields.get(key) and not _is_one_of(fields[key], allowed):
            yield f"'{key}' is {fields[key]!r}, but must be the text {' or '.join(allowed)}."
    if fields.get("system_type") and not system.system_type:
        yield f"'system_type' is {fields['system_type']!r}, but must be exactly {' or '.join(SYSTEM_TYPES)}."
    if (network := fields.get("is_network")) is not None:
        allowed = {"closed": ["false", ""], "network": ["true"]}.get(division, ["true", "false", ""])
        if not _is_one_of(network, allowed):
            yield f"'is_network' is {network!r}, but must be the text {' or '.join(filter(None, allowed))}."
    elif division == "network" and "is_network" in fields:
        yield "'is_network' is null, but must be the text true."
    for key in ("number_of_nodes", "accelerators_per_node"):
        if fields.get(key) and not str(fields[key]).strip().isdecimal():
            yield f"'{key}' is {fields[key]!r}, but must be a whole number."


def _is_one_of(value: JsonValue, allowed: list[str]) -> bool:
    """Say whether the value is one of these texts, in any case."""
    return isinstance(value, str) and value.lower() in allowed
