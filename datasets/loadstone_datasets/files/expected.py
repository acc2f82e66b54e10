"""Makes the replies and the `match` score for a file that holds each sample's expected outputs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Mean, Metric
from loadstone_datasets.outputs import as_numbers, as_texts, is_text, pick_output, require_outputs

# For each output, its values for each sample.
Expected: TypeAlias = Mapping[str, Sequence[NDArray[Any]] | NDArray[Any]]

MATCH = Metric("match", better="higher")
# Above this, a float64 cannot tell a whole number from its neighbours.
_LARGEST_EXACT = 2**53


class _Mismatch(NamedTuple):
    description: str
    wrong_count: bool = False


class Matcher:
    """Compares outputs with their expected values.

    The reply is the outputs' values as float64 or, where that cannot hold what is expected, as a JSON list.
    """

    def __init__(
        self,
        expected: Expected,
        tolerance: float,
        locate: Callable[[int], str],
        warn: Callable[[str], None],
    ) -> None:
        self._expected, self._tolerance = expected, tolerance
        self._locate, self._warn = locate, warn
        # A column that is one array is checked at once.
        parts = ([column] if isinstance(column, np.ndarray) else column for column in expected.values())
        self._as_json = any(not _fits_floats(array) for part in parts for array in part)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        if len(self._expected) > 1:
            require_outputs(outputs, self._expected)
        if not self._as_json:
            return b"".join([as_numbers(name, pick_output(outputs, name), "<f8").tobytes() for name in self._expected])
        values = []
        for name, column in self._expected.items():
            text = is_text(column[index])
            values.append(_listed(name, pick_output(outputs, name, text=text), text=text))
        return json.dumps(values).encode()

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        found = {index: self._mismatch(index, reply) for index, reply in replies}
        mismatches = {index: mismatch for index, mismatch in found.items() if mismatch}
        if mismatches:
            first = min(mismatches)
            example = f"The first, {self._locate(first)}, {mismatches[first].description}."
            if sum(mismatch.wrong_count for mismatch in mismatches.values()) == len(found):
                self._warn(
                    f"Nothing was scored, because no answer has as many values as were expected. {example} "
                    "Check that dataset.expected names the right output and key."
                )
                return {}
            self._warn(f"{len(mismatches):,} of {len(found):,} answers were not as expected. {example}")
        return {MATCH.name: Mean(100 * (index not in mismatches) for index in sorted(found))} if found else {}

    def _mismatch(self, index: int, reply: bytes) -> _Mismatch | None:
        expected = {name: np.ravel(column[index]) for name, column in self._expected.items()}
        sizes = [array.size for array in expected.values()]
        if self._as_json:
            actual = json.loads(reply)
        else:
            actual = np.split(np.frombuffer(reply, "<f8"), np.cumsum(sizes[:-1], dtype=int))
        if list(map(len, actual)) != sizes:
            return _Mismatch(f"has {sum(map(len, actual))} values, not {sum(sizes)}", wrong_count=True)
        for (name, wanted), values in zip(expected.items(), actual, strict=True):
            if pair := self._first_difference(name, values, wanted):
                return _Mismatch(f"has {pair[0]!r:.80} in place of {pair[1]!r:.80}")
        return None

    def _first_difference(self, name: str, values: Any, wanted: NDArray[Any]) -> tuple[object, object] | None:
        if not _fits_floats(wanted):
            pairs = zip(values, _listed(name, wanted, text=is_text(wanted)), strict=True)
            return next((pair for pair in pairs if pair[0] != pair[1]), None)
        actual = np.asarray(values, np.float64)
        # Whole numbers are ids or counts, and a near one is simply wrong.
        whole = wanted.dtype.kind != "f" and (actual == np.rint(actual)).all()
        tolerance = 0 if whole else self._tolerance
        wrong = ~np.isclose(actual, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
        if not wrong.any():
            return None
        got = actual[wrong][0].item()
        return int(got) if got.is_integer() else float(f"{got:.7g}"), wanted[wrong][0].item()


def _fits_floats(array: NDArray[Any]) -> bool:
    if array.dtype.kind in "iu":
        return bool(array.min(initial=0) > -_LARGEST_EXACT and array.max(initial=0) < _LARGEST_EXACT)
    return not is_text(array)


def _listed(name: str, array: NDArray[Any], *, text: bool) -> list[Any]:
    if text:
        return as_texts(name, array)
    numbers: list[Any] = (as_numbers(name, array, "<f8") if is_text(array) else array).ravel().tolist()
    return numbers
