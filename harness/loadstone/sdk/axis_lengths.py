"""Chooses lengths for the open axes of generated inputs, from the names and ranges that a model's file gives."""

import ast
import operator
import re
from collections.abc import Callable, Mapping

USUAL_LENGTH = 64
BATCH_NAME = re.compile(r"batch|^bs?$", re.IGNORECASE)

_BY_NAME = [
    (BATCH_NAME, 1),
    (re.compile(r"channel", re.IGNORECASE), 3),
    (re.compile(r"height|width|^[hw]$", re.IGNORECASE), 224),
]
# Exporters of decoders leave this sum unsaid.
_KNOWN_FORMULAS = {"total_sequence_length": "past_sequence_length + sequence_length"}
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


class AxisLengths:
    """Gives every axis of one name the same length, and works out axes that are formulas of others."""

    def __init__(self, ranges: Mapping[str, tuple[int, int]]) -> None:
        self._ranges = ranges
        self._lengths: dict[str, int] = {}

    def fix(self, name: str, length: int) -> None:
        if name:
            self._lengths.setdefault(name, length)

    def of(self, name: str, usual: int = USUAL_LENGTH) -> int:
        if not name:
            return usual
        if name not in self._lengths:
            self._lengths[name] = self._by_formula(name) or self._choose(name, usual)
        return self._lengths[name]

    def _choose(self, name: str, usual: int) -> int:
        length = next((length for pattern, length in _BY_NAME if pattern.search(name)), usual)
        least, most = self._ranges.get(name, (length, length))
        return min(max(length, least), most)

    def _by_formula(self, name: str) -> int | None:
        if name.isidentifier() and name not in _KNOWN_FORMULAS:
            return None
        try:
            length = self._evaluate(ast.parse(_KNOWN_FORMULAS.get(name, name), mode="eval").body)
        except (SyntaxError, ValueError, ZeroDivisionError):
            # Any text can name an axis.
            return None
        return length if length > 0 else None

    def _evaluate(self, node: ast.expr) -> int:
        match node:
            case ast.Name(name):
                return self.of(name)
            case ast.Constant(int(number)):
                return number
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._evaluate(left), self._evaluate(right))
            case ast.Call(ast.Name("floor"), [argument]):
                return self._evaluate(argument)
        raise ValueError("not a formula")
