"""Finds the fastest of several runtimes for a network on this CPU, by a short measurement that is cached."""

import json
import logging
import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from loadstone import Arrays, InputError, Placement, cached
from loadstone_suts.runtimes.network import Forward, Network, StartInstance

_log = logging.getLogger("loadstone")

_SECONDS, _FEWEST_RUNS = 0.4, 2
# The usual runtime stays unless another takes at most this share of its time, so that noise does not decide.
_CLEAR_WIN = 0.85
_FILE = "seconds.json"


def fastest(
    network: Network, precision: str, runtimes: Mapping[str, Callable[[], StartInstance]], libraries: Sequence[str]
) -> str:
    """`runtimes` has a function that loads each, with the usual one first. One that cannot is passed over."""

    def measure(folder: Path) -> None:
        _log.info("Timing %s, to choose a runtime. This happens once.", " and ".join(runtimes))
        batch, seconds, refusals = network.probes().to_check, {}, []
        for name, load in runtimes.items():
            try:
                seconds[name] = _least_seconds(load()(Placement("cpu", threads=1, instances=1)), batch)
            except InputError as refusal:
                _log.info("Passing over %s: %s", name, refusal)
                refusals.append(refusal)
        if not seconds:
            raise refusals[0]
        (folder / _FILE).write_text(json.dumps(seconds))

    key = [network.digest, *network.export_settings, precision, list(runtimes), processor_name()]
    seconds = json.loads((cached(f"{network.cache_name}-runtime", key, measure, libraries) / _FILE).read_text())
    usual, best = next(iter(seconds)), min(seconds, key=seconds.get)
    return str(best if seconds[best] <= _CLEAR_WIN * seconds[usual] else usual)


def processor_name() -> str:
    """Tells kinds of CPU apart, since machines may share a cache."""
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return " ".join(sorted({line for line in lines if line.startswith(("model name", "flags", "Features"))}))
    return platform.processor()


def _least_seconds(forward: Forward, batch: Arrays) -> float:
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or sum(times) < _SECONDS:
        began = perf_counter()
        forward(batch)
        times.append(perf_counter() - began)
    return min(times)
