"""Reads `--vary`, and lists the combinations of its values."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TypeAlias

import yaml

from loadstone.config.command_secrets import find_secrets
from loadstone.config.document import is_secret_name
from loadstone.config.yaml_reader import read_value
from loadstone.sdk.errors import InputError

# Each key's values, or texts as on the command line.
Varied: TypeAlias = Mapping[str, Sequence[object]] | Sequence[str]

_MOST_CELLS = 1000
_FORM = "Write KEY=A,B, such as --vary engine.max_batch=1,8."
# The matrix sets these itself.
_FIXED = ("out", "label", "repeats", "mode")


@dataclass(frozen=True)
class Variant:
    # Each under its dotted key.
    typed: dict[str, str]
    values: dict[str, object]


def variants_of(varied: Varied) -> list[Variant]:
    if isinstance(varied, str):
        varied = [varied]
    if isinstance(varied, Mapping):
        axes = [(key, _given(key, values)) for key, values in varied.items()]
    else:
        axes = [_typed(text) for text in varied]
    if not axes:
        raise InputError(f"matrix needs a key to vary. {_FORM}")
    keys = [key for key, _ in axes]
    for key, choices in axes:
        if keys.count(key) > 1:
            raise InputError(f"--vary {key} is given twice. Put all its values in one, with commas between.")
        _check(key, [text for text, _ in choices])
    if (count := math.prod(len(choices) for _, choices in axes)) > _MOST_CELLS:
        raise InputError(f"--vary makes {count:,} cells, and {_MOST_CELLS:,} is the most. Vary fewer keys or values.")
    return [
        Variant(
            typed={key: text for key, (text, _) in zip(keys, choices, strict=True)},
            values={key: value for key, (_, value) in zip(keys, choices, strict=True)},
        )
        for choices in itertools.product(*(choices for _, choices in axes))
    ]


def _typed(text: str) -> tuple[str, list[tuple[str, object]]]:
    key, _, values = text.partition("=")
    # What follows the key's own characters is a value, which may be a secret.
    start = re.split(r"[^\w.-]", key := key.strip())[0]
    if start != key or not all(key.split(".")):
        raise InputError(f"--vary {start}: {_FORM}")
    return key, _split(key, values)


def _split(key: str, values: str) -> list[tuple[str, object]]:
    """Split at the commas that are outside brackets and quotes, as YAML does in a list."""
    listed = f"[{values}]"
    try:
        sequence = yaml.compose(listed, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        sequence = None
    if not isinstance(sequence, yaml.SequenceNode):
        raise InputError(f"--vary {key}: its values cannot be told apart. Put each in quotes. {_FORM}")
    texts = [listed[node.start_mark.index : node.end_mark.index] for node in sequence.value]
    return [(text, read_value(text, f"--vary {key}")) for text in texts]


def _given(key: str, values: Sequence[object]) -> list[tuple[str, object]]:
    if isinstance(values, str):
        return _split(key, values)
    return [(_text_of(value), value) for value in values]


def _text_of(value: object) -> str:
    return str(value) if isinstance(value, str | PurePath) else json.dumps(value, default=str)


def _check(key: str, texts: list[str]) -> None:
    if not texts:
        raise InputError(f"--vary {key}: it has no values. {_FORM}")
    if key in _FIXED:
        raise InputError(f"--vary {key}: this is the same for all cells. Set it with --{key}.")
    if any(_may_be_secret(key, text) for text in texts):
        raise InputError(
            f"--vary {key}: its values may hold a secret, and a matrix saves and shows them. Set that with --set or "
            "in the config, and vary only the rest."
        )
    if len(set(texts)) < len(texts):
        raise InputError(f"--vary {key}: a value is listed twice. To repeat the cells, use --repeats.")


def _may_be_secret(key: str, text: str) -> bool:
    words = [*key.split("."), *re.findall(r"[^\s,\[\]{}\"']+", text)]
    names = [*key.split("."), *re.findall(r"(\w+)[\"']?:", text)]
    in_address = key.startswith("nodes") and ("?" in text or "@" in text)
    return in_address or any(map(is_secret_name, names)) or bool(find_secrets([*words, text]))
