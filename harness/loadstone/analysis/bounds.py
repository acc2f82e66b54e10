"""Reads the bounds that a trial was held to from its saved result."""

from loadstone.sdk.bound import Bound
from loadstone.trial.result import Result

_SUFFIX = "_bound_ms"


def saved_bounds(result: Result) -> tuple[Bound, ...]:
    settings = result.settings
    return tuple(
        Bound(key.removesuffix(_SUFFIX), settings.get("percentile") or 99, milliseconds / 1000)
        for key, milliseconds in settings.items()
        if key.endswith(_SUFFIX) and milliseconds
    )
