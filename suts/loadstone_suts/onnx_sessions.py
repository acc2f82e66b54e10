"""ONNX Runtime sessions for the engine's instances."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loadstone import Arrays, Placement, RunError


@contextmanager
def quietly() -> Iterator[None]:
    """The quantiser gives advice through the root logger that does not apply to our exports."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def open_session(
    path: Path, threads: int = 0, device: str = "cpu", outputs: Sequence[str] = ()
) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise the pool spins on after each batch, on cores that LoadGen and the other instances need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    gpu = {"device_id": device.partition(":")[2], "use_tf32": "0"}
    provider = ("CPUExecutionProvider", {}) if device == "cpu" else ("CUDAExecutionProvider", gpu)
    session = onnxruntime.InferenceSession(str(path), options, providers=[provider])
    if provider[0] not in session.get_providers():
        raise RunError(f"ONNX Runtime could not start on {device}, and would have used the CPU. Check CUDA and cuDNN")
    inputs = [tensor.name for tensor in session.get_inputs()]
    outputs = list(outputs) or [tensor.name for tensor in session.get_outputs()]

    def predict(batch: Arrays) -> Arrays:
        arrays: list[Any] = session.run(outputs, {name: batch[name] for name in inputs})
        return dict(zip(outputs, arrays, strict=True))

    return predict


class SharedSession:
    """One session for all instances, so that they share the weights."""

    def __init__(self, path: Path, outputs: Sequence[str] = ()) -> None:
        self._path = path
        self._outputs = outputs
        self._current: tuple[int, Callable[[Arrays], Arrays]] | None = None

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays]:
        # Each caller works too, so the pool holds only the instances' further threads.
        threads = placement.instances * (placement.threads - 1) + 1
        if self._current is None or self._current[0] != threads:
            self._current = None
            self._current = threads, open_session(self._path, threads, placement.device, self._outputs)
        return self._current[1]
