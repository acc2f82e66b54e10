"""Defines the `rules` section, which picks one of MLPerf's rounds and benchmarks."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.rounds import ROUNDS, round_name
from loadstone.sdk.errors import suggest
from loadstone.sdk.options import Options

# Pydantic can check a Literal that is built from a table, but mypy cannot read one.
if TYPE_CHECKING:
    _KnownRound = str
else:
    _KnownRound = Literal[tuple(ROUNDS)]


def _benchmark_choices() -> str:
    *others, last = (f"`{name}`" for name in BENCHMARKS)
    return f"{', '.join(others)} or {last}"


class Rules(Options):
    model_config = ConfigDict(json_schema_extra={"type": ["object", "string", "number"]})

    round: Annotated[_KnownRound, BeforeValidator(round_name)]
    """The MLPerf Inference round whose durations, seeds, counts and bounds apply. `rules: v6.1` sets just this."""
    benchmark: str | None = Field(None, description=f"{_benchmark_choices()}. Without it, the data set's usual one.")
    division: Literal["open", "closed"] = "open"
    """Closed also enforces the benchmark's accuracy floor and scenarios."""
    interactive: bool = False
    """For a language benchmark: hold Server to the tighter Interactive bounds, and submit it under that name."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_round(cls, value: object) -> object:
        return {"round": value} if isinstance(value, str | float) else value

    @field_validator("benchmark")
    @classmethod
    def _known_benchmark(cls, name: str | None) -> str | None:
        if name is not None and name not in BENCHMARKS:
            raise ValueError(f"unknown benchmark '{name}'. {suggest(name, BENCHMARKS)}")
        return name
