"""ONNX Runtime sessions for the engine's instances."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from loadstone import Arrays, Placement


def open_session(path: Path, threads: int = 0) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise the pool spins on after each batch, on cores that LoadGen and the other instances need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    inputs = [tensor.name for tensor in session.get_inputs()]
    outputs = [tensor.name for tensor in session.get_outputs()]

    def predict(batch: Arrays) -> Arrays:
        arrays: list[Any] = session.run(outputs, {name: batch[name] for name in inputs})
        return dict(zip(outputs, arrays, strict=True))

    return predict


class SharedSession:
    """One session for all instances, so that they share the weights."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._current: tuple[int, Callable[[Arrays], Arrays]] | None = None

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays]:
        # Each caller works too, so the pool holds only the instances' further threads.
        threads = placement.instances * (placement.threads - 1) + 1
        if self._current is None or self._current[0] != threads:
            self._current = None
            self._current = threads, open_session(self._path, threads)
        return self._current[1]
