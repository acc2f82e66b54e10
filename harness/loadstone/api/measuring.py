"""Does for every function that measures what is not particular to it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

from loadstone.api.objects import ObjectFiles

if TYPE_CHECKING:
    from loadstone.api.results import Summary
    from loadstone.trial import result as plain

_Arguments = ParamSpec("_Arguments")


def measuring(function: Callable[_Arguments, plain.Summary]) -> Callable[_Arguments, Summary]:
    """Let the function take a program's objects as model and data, and give results that know their folders."""

    @wraps(function)
    def measure(*arguments: Any, **named: Any) -> Summary:
        with tempfile.TemporaryDirectory(prefix="loadstone-") as folder:
            files = ObjectFiles(Path(folder))
            arguments = (*map(files.in_config, arguments[:1]), *arguments[1:])
            if "config" in named:
                named["config"] = files.in_config(named["config"])
            if named.get("overrides"):
                named["overrides"] = files.in_keys(named["overrides"])
            summary = function(*arguments, **named)

        from loadstone.api.results import opened

        return opened(summary)

    return measure
