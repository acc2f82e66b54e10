"""Defines a limit on a percentile of one timed figure."""

from dataclasses import dataclass

from loadstone.sdk.units import rough_duration


def figure_name(figure: str) -> str:
    return figure.upper() if figure in ("ttft", "tpot") else figure


@dataclass(frozen=True)
class Bound:
    # Such as "latency".
    figure: str
    percentile: float
    # In seconds.
    limit: float

    @property
    def key(self) -> str:
        """The config key that sets the limit. A trial that breaks the bound has a reason with this code."""
        return f"{self.figure}_bound"

    @property
    def name(self) -> str:
        return figure_name(self.figure)

    def __str__(self) -> str:
        return f"p{self.percentile:g} {self.name} within {rough_duration(self.limit)}"
