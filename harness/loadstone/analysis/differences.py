"""Finds what differs between runs in machine, data, model and settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, TypeAlias

from loadstone.analysis.token_readings import mean_lengths
from loadstone.config.bounds import BOUNDED_FIGURES
from loadstone.trial.result import Summary

# Each value under a dotted name, such as `machine.cpu.model`.
Facts: TypeAlias = dict[str, object]

# These follow from a calibration, and so differ between any two runs.
_INCIDENTAL = ("calibrated_rate", "expected_qps", "expected_latency_ms", "seeds", "min_queries", "max_in_flight")
# Every command but `run` varies these from trial to trial.
_LOAD = ("qps", "concurrency", "requests")
# The config's keys that shape a language model's work, and that no result's settings hold.
_WORKLOAD = {
    "dataset": ("kind", "input_tokens", "output_tokens", "prefix", "turns", "think_time"),
    "nodes": ("body", "command", "args"),
}
_LENGTHS = ("mean prompt tokens", "mean output tokens")
# Runs draw different samples, so their mean lengths are seldom quite equal.
_LENGTH_TOLERANCE = 0.02
# Facts that count though only one run has them: all of this machine's, and which processors a node has.
_TOLD_ALONE = re.compile(r"machine\.(?!nodes).*|machine\.nodes\.\d+\.(cpu\.model|gpus\.\d+\.name)")


def facts_of(summary: Summary, system: Mapping[str, object], config: Mapping[str, Any]) -> Facts:
    facts = dict(_flattened("machine", system))
    if summary.commit:
        facts["commit"] = summary.commit[:12] + (" with changes" if summary.uncommitted_changes else "")
    facts.update(_flattened("model", config.get("model", {})))
    for result in summary.results:
        for name in ("dataset", "model"):
            facts[f"{name} fingerprint"] = (result.fingerprints.get(name) or "")[:12]
        if result.fingerprints:
            facts["target"] = "nodes" if result.nodes else "in process"
        settings = dict(result.settings)
        # Settings hold only the bounds that were set, and one that a single run has is a difference too.
        for figure in BOUNDED_FIGURES:
            settings.setdefault(f"{figure}_bound_ms", None)
        facts.update(_flattened("model", settings.pop("model", {})))
        if result.mode == "performance":
            if summary.command != "run":
                settings = {key: value for key, value in settings.items() if key not in _LOAD}
            facts.update(_flattened(result.scenario, settings))
    if any(result.tokens for result in summary.results):
        for section, keys in _WORKLOAD.items():
            facts.update({f"{section}.{key}": (config.get(section) or {}).get(key) for key in keys})
        facts.update(_mean_lengths(summary))
    return facts


def _mean_lengths(summary: Summary) -> Iterator[tuple[str, float]]:
    """Give the lengths that were measured, since a server need not keep to those that were asked for."""
    for position, name in enumerate(_LENGTHS):
        means = [
            (mean, result.counts.ok)
            for result in summary.results
            if result.counts and (mean := mean_lengths(result)[position]) is not None
        ]
        if means:
            yield name, round(fmean([mean for mean, _ in means], [samples for _, samples in means]), 1)


def differences(runs: Sequence[Facts]) -> dict[str, list[object]]:
    """Give each run's value of every fact that differs."""
    differing = {}
    for key in dict.fromkeys(key for facts in runs for key in facts):
        values = [facts.get(key) for facts in runs]
        comparable = _TOLD_ALONE.fullmatch(key) or sum(key in facts for facts in runs) > 1
        if comparable and _differ(key, values):
            differing[key] = values
    return differing


def _differ(key: str, values: Sequence[Any]) -> bool:
    if key in _LENGTHS and None not in values:
        return bool(max(values) > (1 + _LENGTH_TOLERANCE) * min(values))
    return len(set(map(str, values))) > 1


def _flattened(prefix: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield prefix, value
        return
    for key, inner in value.items():
        if key not in _INCIDENTAL:
            yield from _flattened(f"{prefix}.{key}", inner)
