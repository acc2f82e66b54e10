"""Defines the `onnx` plugin, which runs an ONNX file."""

from loadstone import InputError, Placement, fingerprint, require
from loadstone_suts.files.base import FileModel, FileOptions
from loadstone_suts.files.interface import Interface
from loadstone_suts.runtimes.devices import CPU, find_devices
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.runtimes.onnx_sessions import SharedSession


class Onnx(FileModel):
    """An ONNX file, on ONNX Runtime."""

    Options = FileOptions

    def read_interface(self) -> Interface:
        require("models", "onnx")
        import onnx

        from loadstone_suts.files.onnx_graphs import read_graph

        try:
            model = onnx.load(self.options.path, format="protobuf", load_external_data=False)
            if not model.graph.output:
                raise ValueError("it has no outputs")
        except Exception as error:
            raise self.not_a_model("ONNX file", error) from error
        return read_graph(model, self.options.path)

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
