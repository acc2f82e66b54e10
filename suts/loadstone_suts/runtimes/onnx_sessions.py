"""Opens ONNX Runtime sessions, and shares one among the engine's instances."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loadstone import Arrays, InputError, Placement, RunError, Span, add_tracer
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.runtimes.onnx_tracer import read_profile
from loadstone_suts.runtimes.onnx_values import converting_predictor, is_plain

_CUDA = "CUDAExecutionProvider"


def open_session(path: Path) -> Forward:
    return _predictor(_session(path, 0, "cpu", None), ())


def full_provider_name(written: str) -> str:
    """Finds an execution provider, in any case and with or without its suffix, among those that this build has."""
    import onnxruntime

    available: list[str] = onnxruntime.get_available_providers()
    for name in available:
        if written.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return name
    raise InputError(
        f"model.provider is {written}, but this build of ONNX Runtime has only {', '.join(available)}. "
        "Choose one of those, or replace the onnxruntime package with a build that has it."
    )


def _session(path: Path, threads: int, device: str, named: str | None, profile_in: str | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Errors are raised too, and would otherwise be printed for every sample.
    options.log_severity_level = 4
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, f"{profile_in}/profile"
    # Otherwise the pool spins on after each batch, on cores that LoadGen and the other instances need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if named:
        provider = full_provider_name(named)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    else:
        provider = "CPUExecutionProvider" if device == "cpu" else _CUDA
    settings = {} if device == "cpu" else {"device_id": device.partition(":")[2]}
    if provider == _CUDA:
        settings["use_tf32"] = "0"
    session = onnxruntime.InferenceSession(str(path), options, providers=[(provider, settings)])
    if named:
        _require_in_use(session, provider)
    elif provider not in session.get_providers():
        raise RunError(f"ONNX Runtime could not start on {device}, and would have used the CPU. Check CUDA and cuDNN")
    # After a provider's failure it would otherwise move to the CPU, in the middle of a run.
    session.disable_fallback()
    return session


def _require_in_use(session: Any, provider: str) -> None:
    """ONNX Runtime says nothing when it gives a provider's work to the CPU."""
    shares = [(part.ep_name, len(part.get_nodes())) for part in session.get_provider_graph_assignment_info()]
    own, total = sum(count for name, count in shares if name == provider), sum(count for _, count in shares)
    if not own:
        raise InputError(
            f"model.provider: {provider} took none of the model's operators, so the CPU would run them all. "
            "Check that its libraries are installed, or remove model.provider."
        )
    if own < total:
        logging.getLogger("loadstone").warning(
            "%s runs %d of the model's %d operators, and the CPU runs the rest.", provider, own, total
        )


def _predictor(session: Any, outputs: Sequence[str]) -> Forward:
    inputs = [tensor.name for tensor in session.get_inputs()]
    outputs = list(outputs) or [tensor.name for tensor in session.get_outputs()]
    kinds = [tensor.type for tensor in [*session.get_inputs(), *session.get_outputs()]]
    if session.get_overridable_initializers() or not all(map(is_plain, kinds)):
        return converting_predictor(session, outputs)

    def predict(batch: Arrays) -> Arrays:
        arrays: list[Any] = session.run(outputs, {name: batch[name] for name in inputs})
        return dict(zip(outputs, arrays, strict=True))

    return predict


class SharedSession:
    """Gives all instances one session, so that they share the weights."""

    def __init__(self, path: Path, outputs: Sequence[str] = (), provider: str | None = None) -> None:
        self._path = path
        self._provider = provider
        self._outputs = outputs
        self._threads = 0
        self._latest_batch: Arrays | None = None

    def instance(self, placement: Placement) -> Forward:
        # Each caller works too, so the pool holds only the instances' further threads.
        threads = placement.instances * (placement.threads - 1) + 1
        if threads != self._threads:
            # Dropped first, so that the weights are never held twice.
            self.__dict__.pop("_predict", None)
            self._predict = _predictor(_session(self._path, threads, placement.device, self._provider), self._outputs)
            self._threads, self._device = threads, placement.device
        add_tracer(self._traced)
        return self._run

    def _run(self, batch: Arrays) -> Arrays:
        self._latest_batch = batch
        return self._predict(batch)

    @contextmanager
    def _traced(self, spans: list[Span]) -> Iterator[None]:
        """Swaps in a profiled session for the length of a trace, since profiling is fixed when a session is made."""
        with tempfile.TemporaryDirectory() as folder:
            session, plain = _session(self._path, self._threads, self._device, self._provider, folder), self._predict
            self._predict = _predictor(session, self._outputs)
            if self._latest_batch:
                # This warms the new session up.
                self._predict(self._latest_batch)
            yield
            self._predict = plain
            spans += read_profile(session)
