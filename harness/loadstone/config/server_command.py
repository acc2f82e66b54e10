"""Reads `nodes.command` and `nodes.args`, which say how to start a server."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator

from loadstone.config.command_secrets import find_secrets, without_secrets
from loadstone.config.scalars import FileScalar
from loadstone.sdk.options import FileText, resolve_path

PORT = "{port}"
_EXAMPLE = '[vllm, serve, NAME, --port, "{port}"]'
_FLAG = re.compile(r"-[\w.-]+")


def all_words(command: Sequence[str], args: Mapping[str, Sequence[str]]) -> list[str]:
    words = list(command)
    for flag, values in args.items():
        if not values:
            words.append(flag)
        for value in values:
            words += [flag, value]
    return words


def _command(value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str) and " -" in value[0]:
        value = value[0]
    if not isinstance(value, list):
        raise ValueError(f"is a list of words, since no shell reads it. Write {_as_list(value)}.")
    words = [_word(item, f"word {number}") for number, item in enumerate(value, 1)]
    if words and "/" in words[0] and not words[0].startswith("$"):
        words[0] = str(resolve_path(words[0]))
    return words


def _as_list(value: object) -> str:
    with suppress(ValueError):
        if isinstance(value, str) and (words := shlex.split(value)):
            secrets = find_secrets(words)
            return json.dumps([without_secrets(word, secrets) for word in words], ensure_ascii=False)
    return f"it like {_EXAMPLE}"


def _args(value: object) -> dict[str, list[str]]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError("maps each flag to its value. Write it like {--max-num-seqs: 64}.")
    args: dict[str, list[str]] = {}
    for flag, given in value.items():
        if not _FLAG.fullmatch(str(flag)):
            # What follows the flag's own characters is a value, which may be a secret.
            name = re.split(r"[^\w.-]", str(flag))[0].lstrip("-")
            raise ValueError(f"each key is one flag, with its dashes. Write `--{name}: VALUE`, with the space.")
        switch = _switch(given)
        if switch:
            args[flag] = []
        elif switch is None and given not in (None, []):
            values = given if isinstance(given, list) else [given]
            args[flag] = [_word(item, f"the value of {flag}") for item in values]
    return args


def _switch(value: object) -> bool | None:
    """Reads true and false. YAML takes `on`, `off`, `yes` and `no` for them too, but servers take those as words."""
    if isinstance(value, FileScalar):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def _word(value: object, place: str) -> str:
    # This is what YAML makes of {port} without quotes.
    if value == {"port": None}:
        return PORT
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | Path) or "\0" in str(value):
        raise ValueError(f"{place} is not text or a number. Put it in quotes, as JSON must be too.")
    return _with_absolute_path(value if isinstance(value, str) else str(value))


def _with_absolute_path(word: str) -> str:
    """Makes a path absolute, so that the saved config runs from any folder. It may follow `--flag=`."""
    folder = word.folder if isinstance(word, FileText) else Path.cwd()
    flag, equals, text = word.partition("=") if word.startswith("-") else ("", "", word)
    # A plain word, such as `serve`, is not meant as a path even if there is a folder of that name.
    exists = ("/" in text or "." in text) and os.path.exists(folder / text)  # noqa: PTH110
    if text.startswith("/") or not (exists or re.fullmatch(r"(\.\.?|~)/\S*", text)):
        return word
    return f"{flag}{equals}{folder / Path(text).expanduser()}"


CommandWords: TypeAlias = Annotated[list[str], BeforeValidator(_command)]
# A flag that has no values stands alone.
CommandArgs: TypeAlias = Annotated[dict[str, list[str]], BeforeValidator(_args)]
