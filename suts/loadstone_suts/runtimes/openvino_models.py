"""Compiles an ONNX file with OpenVINO, in just the precision that was asked for, and shares it among instances."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from loadstone import Arrays, InputError, Placement, Span, add_tracer
from loadstone_suts.runtimes.network import Forward

TITLE = "OpenVINO"
# For int8, this is the type of whatever is not quantised.
_TYPES = {"fp32": "f32", "bf16": "bf16", "int8": "f32"}


def has_precision(precision: str) -> bool:
    return precision != "bf16" or "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _core() -> Any:
    # OpenVINO reports its own import, unless this module cannot be found.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


class SharedModel:
    """Compiles once for each arrangement of instances, each of which gets a stream."""

    def __init__(self, path: Path, precision: str, outputs: Sequence[str]) -> None:
        self._path, self._precision, self._outputs = path, precision, outputs
        self._arrangement: tuple[int, int] | None = None
        self._compiled: Any = None
        # While a trace lasts: a copy that times its operators, and where their spans go.
        self._profiled: tuple[Any, list[Span]] | None = None
        self._latest_batch: Arrays | None = None

    def instance(self, placement: Placement) -> Forward:
        if (arrangement := (placement.instances, placement.threads)) != self._arrangement:
            # Dropped first, so that the weights are never held twice.
            self._compiled, self._arrangement = None, arrangement
            self._compiled = self._compile(profiled=False)
        add_tracer(self._traced)
        request = self._compiled.create_infer_request()

        def forward(batch: Arrays) -> Arrays:
            self._latest_batch = batch
            return self._run_profiled(batch, *self._profiled) if self._profiled else self._run(request, batch)

        return forward

    def _run(self, request: Any, batch: Arrays) -> Arrays:
        results = request.infer({name: batch[name] for name in self._inputs}, share_inputs=True)
        return {name: results[name] for name in self._outputs}

    def _compile(self, *, profiled: bool) -> Any:
        assert self._arrangement is not None
        (instances, threads), wanted = self._arrangement, _TYPES[self._precision]
        settings = {
            # Left to itself, OpenVINO takes bf16 wherever the CPU has it.
            "INFERENCE_PRECISION_HINT": wanted,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            "NUM_STREAMS": str(instances),
            "INFERENCE_NUM_THREADS": str(instances * threads),
            # The engine pins its instances itself.
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": profiled,
        }
        try:
            compiled = _core().compile_model(self._path, "CPU", settings)
        except RuntimeError as error:
            reason = " ".join(str(error).split())[-300:]
            raise InputError(f"{TITLE} cannot compile this model ({reason}). Set model.runtime: onnx.") from error
        if (used := compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != wanted:
            raise InputError(
                f"model.precision is {self._precision}, but on this CPU {TITLE} would use {used}. Choose another."
            )
        self._inputs = [port.any_name for port in compiled.inputs]
        return compiled

    def _run_profiled(self, batch: Arrays, compiled: Any, spans: list[Span]) -> Arrays:
        request, start = compiled.create_infer_request(), perf_counter_ns()
        outputs = self._run(request, batch)
        # OpenVINO gives only durations, so the operators are laid end to end.
        for operator in request.profiling_info:
            if nanoseconds := round(operator.real_time.total_seconds() * 1e9):
                details = {"layer": operator.node_name, "shapes": [], "bytes": 0, "flops": 0}
                thread = threading.get_native_id()
                spans.append(Span(operator.node_type, "operator", start, start + nanoseconds, thread, details))
                start += nanoseconds
        return outputs

    @contextmanager
    def _traced(self, spans: list[Span]) -> Iterator[None]:
        compiled, found = self._compile(profiled=True), list[Span]()
        if self._latest_batch:
            # This warms the new copy up.
            self._run(compiled.create_infer_request(), self._latest_batch)
        self._profiled = compiled, found
        yield
        self._profiled = None
        spans += found
