"""Finds the output that a scorer reads, and reads it as numbers or as text."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from loadstone import Arrays, InputError


def pick_output(outputs: Arrays, name: str, *, text: bool = False) -> NDArray[Any]:
    """Returns the output of this name, or else the only one, or else the only one of the kind that is wanted."""
    if name in outputs:
        return outputs[name]
    if len(outputs) == 1:
        return next(iter(outputs.values()))
    suitable = [array for array in outputs.values() if is_text(array) == text]
    if len(suitable) != 1:
        require_outputs(outputs, [name])
    return suitable[0]


def require_outputs(outputs: Arrays, names: Iterable[str]) -> None:
    for name in names:
        if name not in outputs:
            raise InputError(f"the outputs are {list(outputs)}. Say which to read with bind.outputs: {{{name}: NAME}}")


def is_text(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "OSU"


def as_numbers(name: str, array: NDArray[Any], dtype: str) -> NDArray[Any]:
    try:
        return array.astype(dtype, copy=False)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"'{name}' is scored as numbers, but the reply has the text {array.flat[0]!r:.60}") from None


def as_texts(name: str, array: NDArray[Any]) -> list[str]:
    if not is_text(array):
        raise InputError(f"'{name}' is scored as text, but the reply has the numbers {array.ravel()[:3].tolist()}")
    return [text.decode(errors="surrogateescape") if isinstance(text, bytes) else str(text) for text in array.flat]
