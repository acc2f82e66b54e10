"""Offers a function for each command that measures, and for those that help to set one up.

Procedures are imported only once a config has been checked, since they take longer to import than it does to check.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from loadstone.api.arguments import checked, listed
from loadstone.api.inventory import Catalog, build_catalog
from loadstone.api.measuring import measuring
from loadstone.config.loading import Flags, Loaded, Source, load_run_config, load_serve_config
from loadstone.config.presets import preset_text
from loadstone.config.procedures import Repeats
from loadstone.config.scenarios import scenario_name
from loadstone.config.variations import Varied, variants_of
from loadstone.rules.scenarios import (
    OFFLINE,
    SERVER,
)
from loadstone.sdk.download import Download
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import Percent
from loadstone.supervisor.progress import WATCHER
from loadstone.toolkit.registry import DATASETS

if TYPE_CHECKING:
    from loadstone.trial.result import Summary

# A config, as a path, a preset's name or a dict; or a model, as a file, a hub name or an object.
Measured: TypeAlias = Any
_SCHEMA_FILE = "loadstone.schema.json"


class Common(TypedDict, total=False):
    """Lists the arguments of every function that measures. `overrides` is `--set`."""

    nodes: Sequence[str]
    protocol: str | None
    model: str | None
    overrides: Mapping[str, Any] | None
    label: str | None
    out: str | Path | None
    overwrite: bool


class Language(Common, total=False):
    """Adds the arguments for a language model."""

    ttft_bound: str | None
    tpot_bound: str | None
    input_tokens: int | str | Mapping[str, float] | None
    output_tokens: int | str | Mapping[str, float] | None


@measuring
def run(
    config: Measured = None,
    *,
    scenarios: Sequence[str] = (),
    mode: str | None = None,
    qps: float | str | None = None,
    duration: str | None = None,
    repeats: int | None = None,
    trace: str | None = None,
    user_conf: str | Path | None = None,
    **common: Unpack[Language],
) -> Summary:
    """Run MLPerf scenarios from a file, a preset's name or a dict.

    Here and in the others, a failed verdict is returned, not raised. InputError, RunError and
    KeyboardInterrupt are raised once any partial result has been saved.
    """
    keys, others = _language_keys(common)
    keys |= {"repeats": repeats, "trace": trace}
    flags = Flags(scenarios=scenarios, mode=mode, qps=qps, duration=duration, user_conf=user_conf, keys=keys, **others)
    return _start("run", load_run_config(config, flags))


@measuring
def search(
    config: Measured = None,
    *,
    latency_bound: str | None = None,
    percentile: float | None = None,
    qps: float | None = None,
    max_qps: float | None = None,
    precision: float | str | None = None,
    max_trials: int | None = None,
    duration: str | None = None,
    repeats: int | None = None,
    **common: Unpack[Language],
) -> Summary:
    """Find the highest Server rate within the bounds. The summary has `peak_qps` and `lowest_failing_qps`."""
    keys, others = _language_keys(common)
    keys |= _keys("scenarios.Server", latency_bound=latency_bound, percentile=percentile)
    keys |= _keys("search", max_qps=max_qps, precision=precision, max_trials=max_trials, repeats=repeats)
    flags = Flags(scenarios=[SERVER.name], mode="performance", qps=qps, duration=duration, keys=keys, **others)
    return _start("search", load_run_config(config, flags))


@measuring
def sweep(
    config: Measured = None,
    *,
    qps: float | str | Sequence[float] | None = None,
    concurrency: int | str | Sequence[int] | None = None,
    arrivals: str | None = None,
    timestamps: str | Path | None = None,
    duration: str | None = None,
    requests: int | None = None,
    warmup: int | None = None,
    warmup_pause: str | None = None,
    workers: int | None = None,
    goodput_p99: str | None = None,
    busy_wait: bool | None = None,
    stop_on_error: bool | None = None,
    title: str | None = None,
    repeats: int | None = None,
    latency_bound: str | None = None,
    **common: Unpack[Language],
) -> Summary:
    """Measure latency against load. Each result is a point."""
    keys, others = _language_keys(common)
    keys |= _keys("sweep", qps=qps, concurrency=concurrency, arrivals=arrivals, timestamps=timestamps, title=title)
    keys |= _keys("sweep", duration=duration, requests=requests, warmup=warmup, warmup_pause=warmup_pause)
    keys |= _keys("sweep", workers=workers, goodput_p99=goodput_p99, busy_wait=busy_wait, stop_on_error=stop_on_error)
    keys |= {"sweep.repeats": repeats, "scenarios.Server.latency_bound": latency_bound}
    # A flag also beats the file's other way of saying the same thing.
    rivals = {
        "sweep.requests": duration and not requests,
        "sweep.concurrency": qps and not concurrency,
        "sweep.qps": concurrency and not qps,
        "sweep.stages": (qps or concurrency or timestamps) and "sweep.stages" not in (others.get("overrides") or {}),
    }
    flags = Flags(mode="performance", keys=keys, without=["rules", *(key for key in rivals if rivals[key])], **others)
    loaded = load_run_config(config, flags)
    if latency_bound and not loaded.config.sweep.stages:
        raise InputError("--latency-bound judges sweep.stages, and there are none. For points, use --goodput-p99.")
    return _start("sweep", loaded)


@measuring
def scale(
    config: Measured = None,
    *,
    counts: str | Sequence[int] | None = None,
    duration: str | None = None,
    scenario: str | None = None,
    demand: float | str | None = None,
    latency_bound: str | None = None,
    percentile: float | None = None,
    **common: Unpack[Language],
) -> Summary:
    """Measure Offline's throughput or Server's peak against the number of nodes, as `scaling`.

    With a `demand`, the summary has `nodes_needed` and `nodes_needed_with_spare`.
    """
    keys, others = _language_keys(common)
    keys |= _keys("scale", counts=counts, demand=demand)
    keys |= _keys("scenarios.Server", latency_bound=latency_bound, percentile=percentile)
    flags = Flags(
        scenarios=[scenario or (SERVER.name if latency_bound or percentile else OFFLINE.name)],
        may_choose_server=not scenario,
        mode="performance",
        duration=duration,
        keys=keys,
        **others,
    )
    return _start("scale", load_run_config(config, flags))


@measuring
def matrix(
    config: Measured = None,
    *,
    vary: Varied = (),
    command: str = "run",
    scenario: str | None = None,
    mode: str | None = None,
    repeats: int | None = None,
    max_accuracy_loss: float | str | None = None,
    qps: float | str | None = None,
    duration: str | None = None,
    latency_bound: str | None = None,
    percentile: float | None = None,
    **common: Unpack[Language],
) -> Summary:
    """Run or search every combination in `vary`, which maps dotted keys to values. Gives `cells` and `best`."""
    from loadstone.procedures.matrix import run_matrix
    from loadstone.procedures.matrix_cells import MatrixPlan

    searches = checked("--command", command, Literal["run", "search"], "run or search") == "search"
    if searches and scenario and scenario_name(scenario) != SERVER.name:
        raise InputError(f"--scenario {scenario}: a search runs Server. Remove this, or use --command run.")
    keys, others = _language_keys(common)
    keys |= _keys("scenarios.Server", latency_bound=latency_bound, percentile=percentile)
    if searches or qps or any(value for key, value in keys.items() if key.startswith("scenarios.")):
        scenario = scenario or SERVER.name
    plan = MatrixPlan(
        config,
        Flags(scenarios=listed(scenario), mode=mode, qps=qps, duration=duration, keys=keys, **others),
        variants_of(vary),
        searches,
        checked("--repeats", repeats, Repeats | None, "a number from 1 to 1000"),
        checked("--max-accuracy-loss", max_accuracy_loss, Percent | None, "a number of points, such as 1"),
    )
    return run_matrix(plan, WATCHER.get())


@measuring
def tune(
    config: Measured = None,
    *,
    scenario: str | None = None,
    budget: str | None = None,
    latency_bound: str | None = None,
    percentile: float | None = None,
    **common: Unpack[Common],
) -> Summary:
    """Find the best engine settings. The summary has `engine`, `best_qps` and `start_qps`."""
    keys = _keys("tune", scenario=scenario_name(scenario) if scenario else scenario, budget=budget)
    keys |= _keys("scenarios.Server", latency_bound=latency_bound, percentile=percentile)
    return _start("tune", load_run_config(config, Flags(mode="performance", keys=keys, **common)))


@measuring
def profile(
    config: Measured = None,
    *,
    level: str | None = None,
    batch: int | None = None,
    batches: int | None = None,
    gpu_metrics: str | Sequence[str] | None = None,
    batch_sizes: str | Sequence[int] | None = None,
    epochs: int | None = None,
    **common: Unpack[Common],
) -> Summary:
    """Show where the time goes. The summary has `levels`, `steps`, `layers` and the like, or `standalone`."""
    keys = _keys("profile", level=level, batch=batch, batches=batches, gpu_metrics=gpu_metrics)
    keys |= _keys("profile", batch_sizes=batch_sizes, epochs=epochs)
    flags = Flags(mode="performance", keys=keys, without=["rules", "trace"], **common)
    return _start("profile", load_run_config(config, flags))


@measuring
def audit(
    config: Measured = None,
    *,
    tests: Sequence[str] | None = None,
    scenarios: Sequence[str] = (),
    qps: float | str | None = None,
    duration: str | None = None,
    **common: Unpack[Common],
) -> Summary:
    """Run MLPerf's compliance tests. Each is a result whose `purpose` is its name."""
    flags = Flags(scenarios=scenarios, mode="both", qps=qps, duration=duration, keys={"audit.tests": tests}, **common)
    return _start("audit", load_run_config(config, flags))


@measuring
def submit(
    config: Measured = None,
    *,
    tree: str | Path | None = None,
    division: str | None = None,
    scenarios: Sequence[str] | None = None,
    adopt: Sequence[str | Path] | None = None,
    rehearsal: bool | None = None,
    duration: str | None = None,
    dry_run: bool = False,
    **common: Unpack[Common],
) -> Summary:
    """Make every run that a submission needs, or resume doing so, and write its tree."""
    keys = _keys("submission", tree=tree, scenarios=scenarios, adopt=adopt, rehearsal=rehearsal)
    flags = Flags(mode="both", duration=duration, keys=keys | {"rules.division": division}, submitting=True, **common)
    return _start("submit", load_run_config(config, flags), dry_run=dry_run)


def serve(
    config: Source,
    *,
    host: str | None = None,
    port: int | None = None,
    name: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> None:
    """Serve the config's model as a node until SIGTERM or Ctrl-C. Progress goes to the `loadstone` logger."""
    settings = load_serve_config(config, overrides or {}, host=host, port=port, name=name)

    from loadstone.node.server import serve_node
    from loadstone.supervisor.cluster.serving import serve_cluster

    if settings.cluster:
        serve_cluster(settings)
        return
    serve_node(settings, lambda url: logging.getLogger("loadstone").info("Ready at %s", url))


def init(preset: str, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Path:
    """Write a preset to `path`, or to `PRESET.yaml`, as a config to edit. Its schema goes beside it."""
    text, file = preset_text(preset), Path(path or f"{preset}.yaml")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w" if overwrite else "x", encoding="utf-8") as stream:
            stream.write(f"# yaml-language-server: $schema={_SCHEMA_FILE}\n{text}")
        file.with_name(_SCHEMA_FILE).write_text(json.dumps(schema(), indent=1), encoding="utf-8")
    except FileExistsError:
        raise InputError(f"{file} already exists. Name another file, or add --overwrite.") from None
    except OSError as error:
        raise InputError(
            f"cannot write {error.filename or file}: {error.strerror}. Name another file or folder."
        ) from error
    return file


def schema() -> dict[str, Any]:
    """Give a config's JSON Schema, with the options of every installed plugin."""
    from loadstone.config.json_schema import config_schema

    return config_schema()


def catalog() -> Catalog:
    """Give what `loadstone list` shows: `presets`, `models`, `datasets`, `protocols` and the `config` keys."""
    return build_catalog()


def data(name: str = "squad", folder: str | os.PathLike[str] = ".", *, url: str | None = None) -> Path:
    """Download a data set into `folder` and verify it, or verify the copy that is there."""
    download: Download | None = DATASETS.find(DATASETS.absolute(name)).download
    if download is None:
        offered = [other for other in DATASETS.names() if DATASETS.find(other).download]
        raise InputError(f"the data set '{name}' has nothing to download. Choose from: {', '.join(offered)}.")
    return download.fetch(Path(folder), url)


def _start(name: str, loaded: Loaded, *, dry_run: bool = False) -> Summary:
    from loadstone.api.starting import start

    return start(name, loaded, dry_run=dry_run)


def _language_keys(arguments: Language) -> tuple[dict[str, object], Common]:
    """Give the config keys that a language model's arguments set, and the other arguments."""
    keys = _keys("scenarios.Server", ttft_bound=arguments.pop("ttft_bound", None))
    keys |= _keys("scenarios.Server", tpot_bound=arguments.pop("tpot_bound", None))
    keys |= _keys("dataset", input_tokens=arguments.pop("input_tokens", None))
    keys |= _keys("dataset", output_tokens=arguments.pop("output_tokens", None))
    return keys, arguments


def _keys(section: str, **values: object) -> dict[str, object]:
    return {f"{section}.{key}": value for key, value in values.items()}
