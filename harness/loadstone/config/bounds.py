"""Lists the figures that Server can bound. A new one is a row in the table and a key in `BoundKeys`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from loadstone.sdk.bound import Bound
from loadstone.sdk.options import Options
from loadstone.sdk.units import PositiveDuration


@dataclass(frozen=True)
class LoadGenNames:
    # The field of LoadGen's TestSettings that takes the limit.
    setting: str
    # In LoadGen's log: the limit, less `effective_`, and the measured figure, after `result_99.00_percentile_`.
    logged_limit: str
    logged_figure: str


@dataclass(frozen=True)
class BoundedFigure:
    # Gives each sample's figure in nanoseconds, from the record columns and the times at which the samples were due.
    measure: Callable[[Mapping[str, NDArray[Any]], NDArray[Any]], NDArray[Any]]
    # It counts from the time that a sample was due, so any wait before the model starts is part of it.
    includes_waiting: bool
    # Only for a figure that LoadGen can bound. Any other is judged from the records alone.
    loadgen: LoadGenNames | None = None


BOUNDED_FIGURES = {
    "latency": BoundedFigure(
        measure=lambda columns, due: columns["done"] - due,
        includes_waiting=True,
        loadgen=LoadGenNames("server_target_latency_ns", "target_latency_ns", "latency_ns"),
    ),
}


class BoundKeys(Options):
    latency_bound: PositiveDuration = 0.1
    """The latency that the percentile must stay within."""

    def bounds_at(self, percentile: float) -> tuple[Bound, ...]:
        limits = {figure: getattr(self, f"{figure}_bound") for figure in BOUNDED_FIGURES}
        return tuple(Bound(figure, percentile, limit) for figure, limit in limits.items() if limit)
