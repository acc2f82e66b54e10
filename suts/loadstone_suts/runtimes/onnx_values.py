"""Runs an ONNX Runtime session whose inputs or outputs are not plain arrays of numbers."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, InputError
from loadstone_suts.runtimes.network import Forward

_BFLOAT16 = "tensor(bfloat16)"


def is_plain(kind: str) -> bool:
    """Says whether a type, as a session names it, goes in and comes out as a NumPy array of numbers."""
    return kind.startswith("tensor(") and kind not in ("tensor(string)", _BFLOAT16)


def converting_predictor(session: Any, outputs: Sequence[str]) -> Forward:
    kinds = {value.name: value.type for value in [*session.get_inputs(), *session.get_overridable_initializers()]}
    # Python gets no array for a bfloat16 output, and only this other call leaves it unconverted.
    opaque = any(value.type == _BFLOAT16 for value in session.get_outputs())

    def predict(batch: Arrays) -> Arrays:
        import onnxruntime

        feed = {name: _to_runtime(name, batch[name], kind) for name, kind in kinds.items() if name in batch}
        if opaque:
            wrap = onnxruntime.OrtValue.ortvalue_from_numpy
            values = {name: wrap(value) if isinstance(value, np.ndarray) else value for name, value in feed.items()}
            results = map(_read_opaque, session.run_with_ort_values(outputs, values))
        else:
            results = session.run(outputs, feed)
        return {name: _from_runtime(result) for name, result in zip(outputs, results, strict=True)}

    return predict


def _to_runtime(name: str, array: NDArray[Any], kind: str) -> Any:
    if "seq(" in kind:
        return [_to_runtime(name, array[row, ...], kind.replace("seq(", "")) for row in range(len(array))]
    if _BFLOAT16 in kind:
        import ml_dtypes
        import onnx
        import onnxruntime

        bits = array.astype(ml_dtypes.bfloat16).view(np.uint16)
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    if array.dtype.hasobject:
        try:
            # Given bytes, ONNX Runtime would take their repr for the text.
            return np.array([text.decode() for text in array.flat], object).reshape(array.shape)
        except UnicodeDecodeError as error:
            raise InputError(f"'{name}' is not UTF-8 text, and ONNX strings must be") from error
    return array


def _read_opaque(value: Any) -> NDArray[Any]:
    if value.data_type() != _BFLOAT16:
        return np.asarray(value.numpy())
    import ml_dtypes

    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(raw, ml_dtypes.bfloat16).astype(np.float32).reshape(value.shape())


def _from_runtime(result: Any) -> NDArray[Any]:
    """Gives a map's values in order, and a sequence's entries as rows or, if their shapes differ, end to end."""
    if result is None:
        return np.zeros(0, np.float32)
    if isinstance(result, dict):
        return np.array(list(result.values()), np.float32)
    if isinstance(result, list):
        entries = [_from_runtime(entry) for entry in result]
        if len({entry.shape for entry in entries}) > 1:
            return np.concatenate(entries, axis=None)
        return np.array(entries)
    array: NDArray[Any] = result
    if array.dtype.hasobject:
        return np.array([text.encode() for text in array.flat], object).reshape(array.shape)
    return array
