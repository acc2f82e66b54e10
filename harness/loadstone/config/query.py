"""Keeps the values of the query in `nodes.path` out of saved configs, since any of them may be a credential."""

import os
import re
import string
from urllib.parse import quote

from loadstone.config.variables import VARIABLE, free_name
from loadstone.sdk.errors import InputError

# A part with no plain name, such as a bare token or padded base64, is all value.
_PARAMETER = re.compile(r"(?P<name>[\w.%\[\]-]*=(?=[^=]))?(?P<value>.*)")
_UNQUOTED = string.punctuation.replace("&", "").replace("#", "")


def parameters(path: str) -> list[tuple[str, str]]:
    """Gives each parameter's name with its `=`, and its value, as written."""
    _, mark, query = path.partition("?")
    if not mark:
        return []
    matches = map(_PARAMETER.fullmatch, query.split("&"))
    return [(match["name"] or "", match["value"]) for match in matches if match]


def without_values(path: str) -> str:
    """Gives the path with a variable in place of each value of its query."""
    parts, taken = [], set(VARIABLE.findall(path))
    for name, value in parameters(path):
        if value and not VARIABLE.fullmatch(value):
            variable = free_name("_".join(["LOADSTONE_QUERY", *re.findall(r"[A-Z0-9]+", name.upper())]), taken)
            taken.add(variable)
            value = f"${{{variable}}}"
        parts.append(name + value)
    return f"{path.partition('?')[0]}?{'&'.join(parts)}" if parts else path


def with_values(path: str) -> str:
    """Gives the path with each variable in its query read from the environment."""

    def read(variable: re.Match[str]) -> str:
        if not (value := os.environ.get(variable[1], "").strip()):
            raise InputError(
                f"nodes.path takes a value of its query from the environment variable {variable[1]}, which is "
                "unset or empty. Put the value there, as it stands in the URL."
            )
        return quote(value, _UNQUOTED, errors="surrogateescape")

    route, mark, query = path.partition("?")
    return route + mark + VARIABLE.sub(read, query)
