"""Defines the `onnx` plugin, which runs an ONNX file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from loadstone import Arrays, InputError, Placement, Resources, fingerprint, require
from loadstone_suts.files.agreement import first_disagreement
from loadstone_suts.files.base import FileModel, FileOptions
from loadstone_suts.files.interface import Interface
from loadstone_suts.runtimes.devices import CPU, find_devices
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.runtimes.onnx_sessions import SharedSession, full_provider_name
from loadstone_suts.runtimes.openvino_models import SharedModel


class OnnxOptions(FileOptions):
    runtime: Literal["onnx", "openvino"] = "onnx"
    """`onnx` for ONNX Runtime, or `openvino`, on the CPU."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """On OpenVINO, the type to compute the file's floats in. It is never lowered unasked."""
    provider: str | None = None
    """An execution provider of ONNX Runtime, such as `CoreML`. It is refused unless it really runs."""

    @model_validator(mode="after")
    def _suit_the_runtime(self) -> Self:
        if self.runtime == "onnx" and self.precision != "fp32":
            raise ValueError("ONNX Runtime runs a file in its own types. Set model.runtime: openvino for bf16.")
        if self.runtime == "openvino" and (self.provider or self.device.startswith("cuda")):
            raise ValueError("OpenVINO runs on the CPU, with no provider. Remove model.provider and model.device.")
        return self


class Onnx(FileModel):
    """An ONNX file, on ONNX Runtime or OpenVINO."""

    Options = OnnxOptions
    options: OnnxOptions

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

        if self.options.runtime == "openvino":
            require("openvino", "openvino")
            return CPU
        if self.options.provider:
            full_provider_name(self.options.provider)
            if self.options.device == "auto":
                return CPU
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            return find_devices(self.options.device)
        if self.options.device.startswith("cuda"):
            raise InputError(
                f"model.device is {self.options.device}, but this ONNX Runtime has no CUDA support. "
                "Set model.device: cpu, or replace the onnxruntime package with onnxruntime-gpu."
            )
        return CPU

    def resources(self) -> Resources:
        resources = super().resources()
        reads_only = self.options.runtime == "onnx"
        return replace(resources, resolved=resources.resolved | self._runtime_options, reads_only=reads_only)

    def load(self) -> None:
        options, outputs = self.options, list(self._interface.outputs)
        self._sessions: dict[str, SharedSession | SharedModel]
        if options.runtime == "openvino":
            self._sessions = {"cpu": SharedModel(options.path, options.precision, outputs)}
        else:
            self._sessions = {
                device: SharedSession(options.path, outputs, options.provider) for device in self._devices
            }
        try:
            for device, session in self._sessions.items():
                session.instance(Placement(device, threads=1, instances=1))
        except InputError:
            raise
        except Exception as error:
            raise self.not_a_model("ONNX file", error) from error

    def try_out(self, samples: Sequence[Arrays]) -> None:
        super().try_out(samples)
        if not self._runtime_options:
            return
        plain = Onnx(OnnxOptions(path=self.options.path, device="cpu", batch_axis=self.options.batch_axis))
        plain.resources()
        plain.load()
        plain.try_out(samples)
        placement = Placement(self._devices[0], threads=1, instances=1)
        ours, theirs = self.unranked(placement), plain.unranked(replace(placement, device="cpu"))
        if not self.describe().signature.batched:
            samples = [{name: array[0, ...] for name, array in sample.items()} for sample in samples]
        if problem := first_disagreement(self.options.precision, theirs, ours, samples):
            raise InputError(
                f"with {self._runtime_options}, {self.options.path.name} does not agree with ONNX Runtime on the CPU: "
                f"{problem}. Remove those options."
            )

    def open(self, placement: Placement) -> Forward:
        return self._sessions[placement.device].instance(placement)

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), self._interface.weight_files, *self._runtime_options.items())

    @property
    def _runtime_options(self) -> dict[str, object]:
        return self.options.model_dump(include={"runtime", "precision", "provider"}, exclude_defaults=True)
