"""Parses a large JSON request in a small multiple of its size, and never holds the GIL for long.

A parser makes an object of 30 to 100 bytes for each value, which may be two bytes of text. So long arrays of numbers
are cut out and converted a slice at a time, and the values in the rest are counted before it is parsed.
"""

import math
import re
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from loadstone.protocols.json_values import MAX_RANK, parse_object, to_array
from loadstone.sdk.errors import InputError

# The most text that is parsed in one go.
SLICE_BYTES = 64 << 10
_LONG_ARRAY_BYTES = 1024
_MOST_WIDE_TEXT_BYTES = 8 << 20
_MEMBER_ARRAY = re.compile(rb"\s*:\s*\[")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_VALUES_AS_ZEROS = bytes.maketrans(_NOT_STRUCTURE, b"0" * len(_NOT_STRUCTURE))
_BRACKETS_AS_SPACES = bytes.maketrans(b"[]", b"  ")


def check_object_count(count: int, body_bytes: int) -> None:
    """Refuse a request whose strings, lists and other Python objects would dwarf it."""
    if count > (most := max(1 << 18, body_bytes // 64)):
        raise InputError(
            f"a request of {body_bytes:,} bytes may hold {most:,} values besides its tensors' numbers, and this one "
            "has more. Send fewer strings in each request, and numbers as regular arrays."
        )


def is_cheap(text: bytes) -> bool:
    """Say whether parsing and converting the text whole takes a few megabytes at worst."""
    if len(text) > SLICE_BYTES:
        return False
    # One string among numbers makes NumPy widen every element to that string's length.
    longest_string = max(map(len, _without_escapes(text).split(b'"')[1::2]), default=0)
    return longest_string <= 64 or longest_string * text.count(b",") <= 1 << 21


class LargeJson:
    """Parses an object, but leaves its long arrays as text until `array` is called. `key` limits that to one key."""

    def __init__(self, text: bytes, key: bytes | None = None) -> None:
        self._text = text
        # The start and end of each array that was cut out, by its placeholder.
        self._cut: dict[str, tuple[int, int]] = {}
        # Random, so that no client can forge a placeholder.
        mark = secrets.token_hex(8)
        kept, position = [], 0
        for start, end in _long_arrays(text, key):
            placeholder = f"{mark}-{start}"
            self._cut[placeholder] = start, end
            kept += [text[position:start], f'"{placeholder}"'.encode()]
            position = end
        rest = b"".join([*kept, text[position:]])
        _check_wide_text(rest)
        self.document = parse_object(rest)

    def array(self, name: str, values: JsonValue, dtype: str | None = None) -> NDArray[Any]:
        """Convert a value of the document, as `to_array` does."""
        if not isinstance(values, str) or values not in self._cut:
            if dtype != "object":
                _check_no_strings(name, values)
            return to_array(name, values, dtype)
        if dtype == "object":
            raise InputError(f"'{name}' must hold only strings.")
        start, end = self._cut[values]
        shape = _shape(name, b",".join(part.translate(None, _NOT_STRUCTURE) for part in self._slices(start, end)))
        array, filled = np.empty(math.prod(shape), dtype or "bool"), 0
        for part in self._slices(start, end):
            numbers = to_array(name, _flat_values(name, part), dtype)
            if not np.can_cast(numbers.dtype, array.dtype):
                earlier, array = array[:filled], np.empty(len(array), np.result_type(array, numbers))
                array[:filled] = earlier
                del earlier
            array[filled : filled + len(numbers)] = numbers
            filled += len(numbers)
        if filled != len(array):
            raise _not_numbers(name)
        return array.reshape(shape)

    def _slices(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the text in slices that are cut at commas."""
        while (comma := self._text.find(b",", start + SLICE_BYTES, end)) >= 0:
            yield self._text[start:comma]
            start = comma + 1
        yield self._text[start:end]


def _check_wide_text(text: bytes) -> None:
    """Refuse long text beyond ASCII, where one character can make Python spend four bytes on each of the rest."""
    if len(text) > _MOST_WIDE_TEXT_BYTES and (not text.isascii() or b"\\u" in text):
        raise InputError(
            f"the JSON has {len(text):,} bytes besides its tensors' numbers, and a node takes "
            f"{_MOST_WIDE_TEXT_BYTES:,} unless all are plain ASCII. Send the strings as binary tensors."
        )


def _check_no_strings(name: str, values: JsonValue) -> None:
    """Refuse a string among numbers, which would make NumPy widen every element to that string's length."""
    lists = [[values]]
    while lists:
        entries = lists.pop()
        kinds = set(map(type, entries))
        if str in kinds:
            raise _not_numbers(name)
        if list in kinds:
            lists += [entry for entry in entries if type(entry) is list]


def _without_escapes(text: bytes) -> bytes:
    """Return text of the same length, in which every quote begins or ends a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text


def _long_arrays(text: bytes, key: bytes | None) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each long array with no string or object in it, and limit the other values' count."""
    text = _without_escapes(text)
    others, position = _count(text, b'"', 0, len(text)) // 2, 0
    wanted = False
    while True:
        quote = text.find(b'"', position)
        stop = quote if quote >= 0 else len(text)
        if wanted and stop - position > _LONG_ARRAY_BYTES and (span := _member_array(text, position, stop)):
            yield span
            _, position = span
        # Between two strings of a list there is nothing to count.
        if stop - position > 2 or text[position:stop] not in (b",", b", "):
            others += _count(text, b"[{", position, stop) + max(0, _count(text, b",", position, stop) - 1)
            check_object_count(others, len(text))
        if quote < 0 or (closing := text.find(b'"', quote + 1)) < 0:
            return
        wanted = key is None or text[quote + 1 : closing] == key
        position = closing + 1


def _member_array(text: bytes, start: int, stop: int) -> tuple[int, int] | None:
    if not (opening := _MEMBER_ARRAY.match(text, start, stop)):
        return None
    start = opening.end() - 1
    for brace in (b"{", b"}"):
        if (found := text.find(brace, start, stop)) >= 0:
            stop = found
    end = text.rfind(b"]", start, stop) + 1
    return (start, end) if end and _count(text, b"[", start, end) == _count(text, b"]", start, end) else None


def _count(text: bytes, characters: bytes, start: int, stop: int) -> int:
    # `find` is many times faster than `count`, and a flat array has its only brackets at its ends.
    total = 0
    for character in characters:
        if (first := text.find(character, start, stop)) >= 0:
            total += text.count(character, first, text.rfind(character, first, stop) + 1)
    return total


def _shape(name: str, structure: bytes) -> tuple[int, ...]:
    """Find the shape of a regular array from its brackets and commas alone."""
    opening = structure[: MAX_RANK + 1]
    rank = len(opening) - len(opening.lstrip(b"["))
    shape: tuple[int, ...] = ()
    regular = b""
    for depth in range(1, min(rank, MAX_RANK) + 1):
        first_length = structure.find(b"]" * depth) + depth - (rank - depth)
        size = max(1, (first_length - 1) // (len(regular) + 1))
        shape, regular = (size, *shape), b"".join([b"[", (regular + b",") * (size - 1), regular, b"]"])
    if regular != structure:
        raise InputError(f"'{name}' is ragged or nested too deeply; it must be a regular array.")
    return shape


def _flat_values(name: str, part: bytes) -> object:
    if b"[" in part or b"]" in part:
        outline = part.translate(_VALUES_AS_ZEROS, b" \t\r\n")
        if b"0[" in outline or b"]0" in outline:
            raise _not_numbers(name)
        part = part.translate(_BRACKETS_AS_SPACES)
    try:
        return parse_object(b'{"values":[%b]}' % part)["values"]
    except InputError:
        raise _not_numbers(name) from None


def _not_numbers(name: str) -> InputError:
    return InputError(f"'{name}' must hold only numbers, in at most {MAX_RANK} dimensions.")
