"""Finds the secrets among the words of a server's command, and keeps them out of saved configs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from loadstone.config.variables import VARIABLE, free_name
from loadstone.sdk.errors import InputError

# These are matched with a flag's or a variable's name, in the form that `_plain` gives. `-hft` is llama.cpp's.
_SECRET_NAME = re.compile(r"(\w+_)?((api|access|secret|license)_?keys?|secret|password|token|hft)")
_MODEL_TOKEN = re.compile(r"(\w+_)?(bos|eos|pad|unk|sep|cls|mask|stop|start|end|special|image|first|per|max)_token")
# Within one word: `--flag=value`, `NAME=value`, a key in JSON, or a flag in a shell's script.
_NAME = re.compile(r"""(?<![\w-])([\w-]+)(?:["']?\s*[=:]\s*|\s+)""")
_VALUE = re.compile(r""""([^"]+)"|'([^']+)'|([^\s"'&;]+)""")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# A generated secret may start with one dash, but is longer than such a flag.
_FLAG = re.compile(r"--|-[A-Za-z]{1,5}$")


def find_secrets(words: Sequence[str]) -> dict[str, str]:
    """Gives each secret that is written out in the words, with a variable that can stand for it."""
    secrets: dict[str, str] = {}
    for name, value in _named_values(words):
        if value not in secrets and not VARIABLE.fullmatch(value):
            secrets[value] = free_name(f"LOADSTONE_{_plain(name).upper()}", secrets.values())
    return secrets


def secrets_in_variables(words: Sequence[str]) -> list[str]:
    """Gives the values of those variables in the words whose names say that they are secret."""
    names = [name for word in words for name in VARIABLE.findall(word)]
    return [_read(name) for name in names if _is_secret(name.rstrip("_0123456789"))]


def without_secrets(word: str, secrets: Mapping[str, str]) -> str:
    """Gives the word with a variable in place of each secret."""
    if not secrets:
        return word
    any_secret = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    # A short secret may also be a part of some other word, such as `test` in `test-model`.
    return re.sub(rf"(?<![\w.-])(?:{any_secret})(?![\w.-])", lambda found: f"${{{secrets[found[0]]}}}", word)


def with_variables(word: str) -> str:
    """Gives the word with each `${NAME}` read from the environment. Never print or save it."""
    return VARIABLE.sub(lambda found: _read(found[1]), word)


def _read(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(
            f"nodes.command takes a value from the environment variable {variable}, which is unset or empty. "
            "Put the value there."
        )
    return value


def _named_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in words:
        if flag and word and not _FLAG.match(word) and "{port}" not in word:
            yield flag, word
            # vLLM takes several keys after the one flag.
            if "key" not in flag:
                flag = ""
        elif re.fullmatch(r"-[\w-]+", word):
            flag = word if _is_secret(word) else ""
        else:
            flag = ""
            yield from _values_within(word)


def _values_within(word: str) -> Iterator[tuple[str, str]]:
    name, _, rest = word.partition("=")
    if rest and _is_secret(name) and re.fullmatch(r"[\w-]+", name) and "{port}" not in rest:
        yield name, rest
        return
    for named in _NAME.finditer(word):
        is_prose = named[0].split() == [named[1]] and not named[1].startswith("-")
        if _is_secret(named[1]) and not is_prose and (value := _VALUE.match(word, named.end())):
            yield named[1], value[1] or value[2] or value[3]
    for password in _URL_PASSWORD.findall(word):
        yield "password", password


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(_plain(name))) and not _MODEL_TOKEN.fullmatch(_plain(name))


def _plain(name: str) -> str:
    return name.strip("-").replace("-", "_").lower()
