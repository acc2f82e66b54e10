"""Defines the `onnx` plugin, which runs an ONNX file."""

from collections.abc import Iterator
from typing import Any

from loadstone import InputError, Placement, Tensor, fingerprint, require
from loadstone_suts.files.base import FileModel, FileOptions, Interface
from loadstone_suts.runtimes.devices import CPU, find_devices
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.runtimes.onnx_sessions import SharedSession


class Onnx(FileModel):
    """An ONNX file, on ONNX Runtime."""

    Options = FileOptions

    def read_interface(self) -> Interface:
        require("models", "onnx")
        import onnx

        try:
            model = onnx.load(self.options.path, format="protobuf", load_external_data=False)
            graph = model.graph
            if not graph.output:
                raise ValueError("it has no outputs")
        except Exception as error:
            raise self.not_a_model("ONNX file", error) from error
        weights = {tensor.name for tensor in graph.initializer}
        parts = list(_parts(model))
        locations = {
            entry.value
            for part in parts
            if isinstance(part, onnx.TensorProto)
            for entry in part.external_data
            if entry.key == "location"
        }
        weight_files = sorted(self.options.path.parent / location for location in locations)
        # Dynamic int8 scales by the whole batch, which would let batch mates change an output.
        dynamic_int8 = any(
            isinstance(part, onnx.NodeProto) and part.op_type.startswith("DynamicQuantize") for part in parts
        )
        return Interface(
            {value.name: self._tensor(value) for value in graph.input if value.name not in weights},
            # A classifier may also give maps or lists, which are no arrays and are left out.
            {value.name: self._tensor(value) for value in graph.output if value.type.HasField("tensor_type")},
            batch_limit=1 if dynamic_int8 else None,
            weight_files=weight_files,
        )

    def find_devices(self) -> tuple[str, ...]:
        require("models", "onnxruntime")
        import onnxruntime

        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            return find_devices(self.options.device)
        if self.options.device.startswith("cuda"):
            raise InputError(
                f"model.device is {self.options.device}, but this ONNX Runtime has no CUDA support. "
                "Set model.device: cpu, or replace the onnxruntime package with onnxruntime-gpu."
            )
        return CPU

    def load(self) -> None:
        outputs = list(self._interface.outputs)
        self._sessions = {device: SharedSession(self.options.path, outputs) for device in self._devices}
        try:
            for device, session in self._sessions.items():
                session.instance(Placement(device, threads=1, instances=1))
        except Exception as error:
            raise self.not_a_model("ONNX file", error) from error

    def open(self, placement: Placement) -> Forward:
        return self._sessions[placement.device].instance(placement)

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), self._interface.weight_files)

    def _tensor(self, value: Any) -> Tensor | None:
        from onnx.helper import tensor_dtype_to_np_dtype

        declared = value.type.tensor_type
        try:
            shape = tuple(axis.dim_value if axis.dim_value > 0 else -1 for axis in declared.shape.dim)
            tensor = Tensor(shape=shape, dtype=tensor_dtype_to_np_dtype(declared.elem_type).name)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self.options.path}: '{value.name}' is not an array of booleans, integers, float16, float32 or "
                "float64. Export the model with one of those types there."
            ) from error
        return tensor if declared.HasField("shape") else None


def _parts(message: Any) -> Iterator[Any]:
    """Yields every message within this one. Tensors also lie in attributes, subgraphs, functions and sparse tensors."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(message, field.name)
        if hasattr(value, "DESCRIPTOR"):
            value = [value] if message.HasField(field.name) else []
        for part in value:
            yield part
            yield from _parts(part)
