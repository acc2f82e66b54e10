"""Reads the figure of a result that a path such as `ttft_ms.p99` names."""

from loadstone.analysis.cost import peak_memory_bytes
from loadstone.analysis.figures import PERCENTILES
from loadstone.analysis.measures import TOKEN_RATE, Measure, name_at_load
from loadstone.rules.scenarios import scenario_named
from loadstone.trial.result import Result

_MEMORY = "peak_memory_bytes"
_TIMES = ("latency", "ttft", "tpot", "chunk_gap")
_RATES = {
    "throughput": "samples/s",
    "goodput": "samples/s",
    "items.per_second": "items/s",
    "audio_seconds_per_second": "s/s",
    "tokens.output_per_second": TOKEN_RATE,
    "tokens.output_per_second_per_user": TOKEN_RATE,
}
_EXPENSES = {
    **{f"{time}_ms.{part}": "ms" for time in _TIMES for part in ("mean", "max")},
    **{f"chunk_gap_ms.p{percent}": "ms" for percent in PERCENTILES},
    "cost_per_million.samples": "per million",
    "cost_per_million.output_tokens": "per million",
    "gpu_joules_per_sample": "J",
    "gpu_joules_per_token": "J",
    _MEMORY: "bytes",
}
_PERCENTILES = {f"{time}_ms.p{percent}": (time, percent) for time in _TIMES[:-1] for percent in PERCENTILES}
PATHS = (*_PERCENTILES, *_RATES, *_EXPENSES)


def figure_at(result: Result, path: str) -> tuple[Measure, float] | None:
    """Give None if the result has no such figure, or if it says nothing of the model there."""
    scenario = scenario_named(result.scenario)
    if path not in PATHS or (scenario.all_at_once and path.startswith(("latency_ms", "ttft_ms"))):
        return None
    if not (value := _value_at(result, path)):
        return None
    name = name_at_load(result, path)
    at_a_rate = scenario.chosen_load and not result.settings.get("concurrency")
    if path in _PERCENTILES:
        time, percent = _PERCENTILES[path]
        return Measure(name, "ms", percent, at_a_rate, time, chosen_as=path), value
    unit = _RATES.get(path) or _EXPENSES[path]
    return Measure(name, unit, under_load=at_a_rate, is_expense=path in _EXPENSES, chosen_as=path), value


def _value_at(result: Result, path: str) -> float | None:
    if path == _MEMORY:
        return peak_memory_bytes(result)
    # Only the first dot divides, since `p99.9` has one too.
    key, _, inner = path.partition(".")
    value = result.model_dump(include={key})[key]
    if inner and value:
        value = value.get(inner)
    return float(value) if value else None
