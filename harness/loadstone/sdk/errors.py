"""Defines every error that Loadstone raises, and puts other exceptions into words."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path


class LoadstoneError(Exception):
    """Every error of Loadstone's derives from this. The message gives the cause and the remedy."""


class InputError(LoadstoneError):
    """A config, flag, file or sample is wrong. The command line exits with 2."""


class RunError(LoadstoneError):
    """Nothing could be timed, or the harness had to stop. The command line exits with 3."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns the remedy for an unknown name: the nearest known one, or else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower_case.values())}." if by_lower_case else "Remove it."


def explain(error: BaseException) -> str:
    """Describes an exception in one line, with the place that raised it when a plugin or library did."""
    if isinstance(error, LoadstoneError):
        return str(error)
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return text
    return f"{text} (at {Path(frames[-1].filename).name}:{frames[-1].lineno})"
