"""Lists the figures that Server can bound. A new one is a row in the table and a key in `BoundKeys`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from loadstone.sdk.bound import Bound
from loadstone.sdk.options import Options, key_error
from loadstone.sdk.units import PositiveDuration


@dataclass(frozen=True)
class LoadGenNames:
    # The field of LoadGen's TestSettings that takes the limit.
    setting: str
    # In LoadGen's log: the limit, less `effective_`, and the measured figure, with a place for the percentile.
    logged_limit: str | None
    logged_figure: str


@dataclass(frozen=True)
class BoundedFigure:
    # Gives each sample's figure in nanoseconds, from the record columns and the times at which the samples were due.
    measure: Callable[[Mapping[str, NDArray[Any]], NDArray[Any]], NDArray[Any]]
    # It counts from the time that a sample was due, so any wait before the model starts is part of it.
    includes_waiting: bool
    # Only for a figure that LoadGen can bound. Any other is judged from the records alone.
    loadgen: LoadGenNames | None = None
    # Only a stream of tokens has it.
    of_tokens: bool = False
    # A language model's other requests slow it, and not only by making it wait.
    spans_decoding: bool = False


def streamed_tokens(columns: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    return np.asarray(columns["tokens_out"] - columns["tokens_unseen"].clip(0))


def _time_per_token(columns: Mapping[str, NDArray[Any]], due: NDArray[Any]) -> NDArray[Any]:
    """Gives 0 for a reply of one token, which cannot miss a bound on this."""
    later_tokens = streamed_tokens(columns) - 1
    return np.where(later_tokens > 0, (columns["last_token"] - columns["first_token"]) / later_tokens.clip(1), 0)


BOUNDED_FIGURES = {
    "latency": BoundedFigure(
        measure=lambda columns, due: columns["done"] - due,
        includes_waiting=True,
        loadgen=LoadGenNames("server_target_latency_ns", "target_latency_ns", "result_{}_percentile_latency_ns"),
        spans_decoding=True,
    ),
    "ttft": BoundedFigure(
        measure=lambda columns, due: columns["first_token"] - due,
        includes_waiting=True,
        loadgen=LoadGenNames("ttft_latency", None, "result_first_token_{}_percentile_latency_ns"),
        of_tokens=True,
    ),
    "tpot": BoundedFigure(
        measure=_time_per_token,
        includes_waiting=False,
        loadgen=LoadGenNames("tpot_latency", None, "result_time_per_output_token_{}_percentile_ns"),
        of_tokens=True,
        spans_decoding=True,
    ),
}


TOKEN_BOUND_KEYS = tuple(f"{name}_bound" for name, figure in BOUNDED_FIGURES.items() if figure.of_tokens)


def on_tokens(bounds: Iterable[Bound]) -> list[Bound]:
    return [bound for bound in bounds if BOUNDED_FIGURES[bound.figure].of_tokens]


class BoundKeys(Options):
    latency_bound: PositiveDuration | None = 0.1
    """The latency that the percentile must stay within. Beside a bound on tokens, it applies only if it is given."""
    ttft_bound: PositiveDuration | None = None
    """For a language model: the same for the time to the first token."""
    tpot_bound: PositiveDuration | None = None
    """For a language model: the same for each reply's mean time for a later token."""

    @model_validator(mode="before")
    @classmethod
    def _some_bound(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if any(value.get(key) is not None for key in TOKEN_BOUND_KEYS):
            return {"latency_bound": None, **value}
        if "latency_bound" in value and value["latency_bound"] is None:
            raise key_error("latency_bound", "is empty, and Server needs a bound. Write one, such as 100ms.")
        return value

    def bounds_at(self, percentile: float) -> tuple[Bound, ...]:
        limits = {figure: getattr(self, f"{figure}_bound") for figure in BOUNDED_FIGURES}
        return tuple(Bound(figure, percentile, limit) for figure, limit in limits.items() if limit)
