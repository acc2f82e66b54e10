"""Finds what differs between runs in machine, data, model and settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from loadstone.trial.result import Summary

# Each value under a dotted name, such as `machine.cpu.model`.
Facts: TypeAlias = dict[str, object]

# These follow from a calibration, and so differ between any two runs.
_INCIDENTAL = ("calibrated_rate", "expected_qps", "expected_latency_ms", "seeds", "min_queries", "max_in_flight")
# Every command but `run` varies these from trial to trial.
_LOAD = ("qps", "concurrency", "requests")


def facts_of(summary: Summary, system: Mapping[str, object], model_options: object) -> Facts:
    facts = dict(_flattened("machine", system))
    facts.update(_flattened("model", model_options))
    for result in summary.results:
        for name in ("dataset", "model"):
            facts[f"{name} fingerprint"] = (result.fingerprints.get(name) or "")[:12]
        facts["target"] = "nodes" if result.nodes else "in process"
        settings = dict(result.settings)
        facts.update(_flattened("model", settings.pop("model", {})))
        if result.mode == "performance":
            if summary.command != "run":
                settings = {key: value for key, value in settings.items() if key not in _LOAD}
            facts.update(_flattened(result.scenario, settings))
    return facts


def differences(runs: Sequence[Facts]) -> dict[str, list[object]]:
    """Give each run's value of every fact that differs. Of those that only one run has, only the machine's count."""
    differing = {}
    for key in dict.fromkeys(key for facts in runs for key in facts):
        values = [facts.get(key) for facts in runs]
        comparable = key.startswith("machine") or sum(key in facts for facts in runs) > 1
        if comparable and len(set(map(str, values))) > 1:
            differing[key] = values
    return differing


def _flattened(prefix: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield prefix, value
        return
    for key, inner in value.items():
        if key not in _INCIDENTAL:
            yield from _flattened(f"{prefix}.{key}", inner)
