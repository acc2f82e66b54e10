"""Times RMC1 Offline beside a bare loop over the same network, and measures the memory of its full size."""

import time

from comparison import Setup, alternate, in_fresh_process, measure, peak_memory, report
from loadstone import Placement
from loadstone.config.loading import Flags, load_run_config
from loadstone.machine.resources import core_count

SECONDS = 4


def run(setup: Setup) -> list[bool]:
    rate = alternate(
        setup.rounds,
        {"loadstone": lambda: measure(_config()).items.per_second, "bare": lambda: in_fresh_process(_bare_rate)},
    )
    peak, tables = _full_size_memory()
    return [
        report("RMC1 Offline", "items/s", rate["loadstone"], rate["bare"], least=0.9),
        report("Full-size RMC1 with two instances, peak memory against its tables", "GB", [peak], [tables], most=1.3),
    ]


def _flags(**overrides: object) -> Flags:
    overrides = {"model.device": "cpu", **overrides}
    return Flags(overrides=overrides, scenarios=["Offline"], mode="performance", duration=f"{SECONDS}s")


def _config(**overrides: object) -> dict[str, object]:
    return load_run_config("dlrm-rmc1", _flags(**overrides)).config.document()


def _bare_rate() -> float:
    """Times the same samples, one after another, on all cores."""
    config = load_run_config("dlrm-rmc1", _flags()).config
    model, dataset = config.model.create(), config.dataset.create()
    model.resources()
    model.load()
    dataset.warn = lambda text: None
    dataset.open(model.describe())
    predict = model.instance(Placement("cpu", core_count(), 1))
    batches = [model.feed(dataset.sample(index)) for index in range(len(dataset))]
    predict(batches[0])
    items, began = 0, time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        items += sum(len(predict(batch)["probability"]) for batch in batches)
    return items / (time.perf_counter() - began)


def _full_size_memory() -> tuple[float, float]:
    """Returns the worker's peak and the tables' size, in GB."""
    with peak_memory() as peak:
        result = measure(_config(**{"model.table_scale": 1, "engine.instances": 2}))
    return peak[0] / 1e9, result.settings["model"]["table_bytes"] / 1e9
