"""Reads MLPerf's user.conf in place of LoadGen, which drops or misreads lines without a warning."""

import re
import string
from dataclasses import dataclass
from pathlib import Path

from loadstone.config.scenarios import NAMES, scenario_name
from loadstone.rules.scenarios import MULTI_STREAM, OFFLINE, SERVER, SINGLE_STREAM
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.text_files import read_text

_STREAMS = (SINGLE_STREAM.name, MULTI_STREAM.name)
# For each user.conf key, the config key that it sets in each scenario.
_KEYS: dict[str, dict[str, str]] = {
    "min_duration": dict.fromkeys(NAMES, "min_duration"),
    "max_duration": dict.fromkeys(NAMES, "max_duration"),
    "min_query_count": dict.fromkeys(NAMES, "min_queries"),
    "performance_sample_count_override": dict.fromkeys(NAMES, "performance_samples"),
    "target_qps": {OFFLINE.name: "expected_qps", SERVER.name: "qps"},
    "target_latency": {SERVER.name: "latency_bound"} | dict.fromkeys(_STREAMS, "expected_latency"),
    "ttft_latency": {SERVER.name: "ttft_bound"},
    "tpot_latency": {SERVER.name: "tpot_bound"},
    "target_latency_percentile": dict.fromkeys((*_STREAMS, SERVER.name), "percentile"),
    "samples_per_query": {MULTI_STREAM.name: "samples_per_query"},
}
_MILLISECONDS = {"min_duration", "max_duration", "latency_bound", "ttft_bound", "tpot_bound", "expected_latency"}
_FRACTIONAL = {"expected_qps", "qps", "expected_latency", "percentile"}
_ZERO_IS_UNSET = {"max_duration", "min_queries", "performance_samples"}
_NOT_SUPPORTED = re.compile(
    "mode|max_query_count|max_async_queries|accuracy_(sample_count_override|log_.*)|performance_issue_.*"
    "|coalesce_queries|sample_concatenate_permutation|print_timestamps|.*token_latenc.*"
)
_LINE = re.compile(r"(?P<model>[^\s=]+)\.(?P<scenario>[^\s.=]+)\.(?P<key>[^\s.=]+)(?P<equals>\s*=\s*)(?P<value>\S+)")


@dataclass(frozen=True)
class Setting:
    """Sets one config key of one scenario."""

    scenario: str
    key: str
    value: float | str | None
    place: str


@dataclass(frozen=True)
class _Line:
    value: str
    place: str


def read_user_conf(path: Path, model: str | None, scenarios: list[str]) -> tuple[list[Setting], list[str]]:
    """Return the settings for these scenarios, and a warning for each reason why lines are not applied as they look."""
    lines, warnings = _read_lines(path, model)
    settings = []
    for scenario in scenarios:
        # This is LoadGen's order of precedence.
        scopes = [(model or "*", scenario), ("*", scenario), (model or "*", "*"), ("*", "*")]
        for conf_key, config_keys in _KEYS.items():
            line = next((lines[*scope, conf_key] for scope in scopes if (*scope, conf_key) in lines), None)
            if line and (key := config_keys.get(scenario)):
                settings.append(Setting(scenario, key, _config_value(key, line.value, line.place), line.place))
    return settings, warnings


def _read_lines(path: Path, model: str | None) -> tuple[dict[tuple[str, str, str], _Line], list[str]]:
    """Return the lines that apply, by their model, scenario and key, and warnings about the others."""
    lines = {}
    warnings = []
    dropped: dict[str, list[str]] = {}
    for number, text in enumerate(read_text(path).splitlines(), 1):
        place = f"{path}:{number}"
        content, _, comment = text.partition("#")
        content = content.strip()
        if comment and (content or (not comment[0].isspace() and len(comment.split()) > 1)):
            warnings.append(f"{place}: LoadGen would reject the file for this comment. Give it its own `# ` line.")
        if not content:
            continue
        line = _LINE.fullmatch(content)
        if line is None:
            raise InputError(f"{place}: cannot read '{content}'. Write `model.Scenario.key = number`.")
        if reason := _why_dropped(line, model):
            dropped.setdefault(reason, []).append(f"{place}: '{content}'")
        else:
            lines[line["model"], line["scenario"], line["key"]] = _Line(line["value"], place)
    for reason, (first, *others) in dropped.items():
        subject = f"{first} and {len(others)} more are" if others else f"{first} is"
        warnings.append(f"{subject} not applied: {reason}")
    return lines, warnings


def _why_dropped(line: re.Match[str], model: str | None) -> str | None:
    key, scenario = line["key"], line["scenario"]
    if line["model"] not in (model, "*"):
        return _why_not_this_model(line["model"], model)
    if not (line["equals"][0].isspace() and line["equals"][-1].isspace()):
        return "LoadGen needs a space on both sides of `=`."
    if scenario not in (*NAMES, "*"):
        return f"LoadGen knows no scenario '{scenario}'. {suggest(scenario_name(scenario), NAMES)}"
    if _NOT_SUPPORTED.fullmatch(key):
        return f"Loadstone sets `{key}` itself."
    if key.endswith("_rng_seed"):
        return "LoadGen ignores seeds in a user.conf. Choose a round with `rules`."
    if key not in _KEYS:
        return f"LoadGen knows no key '{key}'. {suggest(key, _KEYS)}"
    if scenario != "*" and scenario not in _KEYS[key]:
        return f"`{key}` has no effect in {scenario}."
    return None


def _why_not_this_model(named: str, model: str | None) -> str:
    """Say why a line for another model is dropped."""
    if not model:
        return "only `*` matches this model."
    # Benchmarks often share a file. A near miss of this model's name gets a reason, and so a warning, of its own.
    if named.lower().startswith(model.rstrip(string.digits)):
        return f"LoadGen's name for this model is '{model}'."
    return f"a line for another model has no effect on '{model}'."


def _config_value(key: str, text: str, place: str) -> float | str | None:
    """Turn a number into what the config key takes. None unsets the key."""
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        raise InputError(f"{place}: '{text}' is not a number. Write digits only; times are in milliseconds.")
    number = float(text)
    if key not in _FRACTIONAL and not re.fullmatch(r"(0|[1-9]\d*)(\.0*)?", text):
        raise InputError(f"{place}: LoadGen would misread '{text}'. Write a plain whole number: {number:.0f}.")
    if number == 0 and key in _ZERO_IS_UNSET:
        return None
    return f"{text}ms" if key in _MILLISECONDS else number
