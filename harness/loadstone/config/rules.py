"""MLPerf Inference's rounds and benchmarks, and the `rules` section that picks one."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator, model_validator

from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.sdk.errors import suggest
from loadstone.sdk.options import Options


def _round_name(value: Any) -> str:
    return f"v{str(value).lower().removeprefix('v')}"


class Rules(Options):
    round: Annotated[Literal["v6.1", "v6.0"], BeforeValidator(_round_name)]
    """The MLPerf Inference round whose durations, seeds, counts and bounds apply. `rules: v6.1` sets just this."""
    benchmark: str | None = None
    """`bert-99`, `bert-99.9` or `resnet`. Without it, the data set's usual one."""
    division: Literal["open", "closed"] = "open"
    """Closed also enforces the benchmark's accuracy floor and scenarios."""

    @model_validator(mode="before")
    @classmethod
    def _round_alone(cls, value: Any) -> Any:
        return {"round": value} if isinstance(value, str | float) else value

    @field_validator("benchmark")
    @classmethod
    def _known_benchmark(cls, name: str | None) -> str | None:
        if name is not None and name not in BENCHMARKS:
            raise ValueError(f"unknown benchmark '{name}'. {suggest(name, BENCHMARKS)}")
        return name
