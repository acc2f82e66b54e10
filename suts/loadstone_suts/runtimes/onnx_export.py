"""Exports a network from PyTorch to an ONNX file in fp32."""

import logging
import warnings
from pathlib import Path

import torch

from loadstone import InputError
from loadstone_suts.errors import first_line
from loadstone_suts.runtimes import pytorch
from loadstone_suts.runtimes.network import Forward, Network, Probes

_log = logging.getLogger("loadstone")


def export(network: Network, probes: Probes, file: Path) -> Forward:
    """Writes the file, and returns the original."""
    module = pytorch.read_network(network, "fp32", attn_implementation="eager")
    inputs = list(probes.to_export)
    _log.info("Exporting the model to ONNX. This happens once.")
    expected = pytorch.run(network, module, probes.to_check, "cpu")
    # Only the runtime can tell which of an output's later axes follow the input's.
    output_axes = {
        name: {axis: f"{name}_{axis}" if axis else "batch" for axis in range(output.ndim)}
        for name, output in expected.items()
    }

    class Positional(torch.nn.Module):
        """Takes and returns tuples, as the exporter needs."""

        def __init__(self) -> None:
            super().__init__()
            self.network = module

        def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = self.network(**dict(zip(inputs, tensors, strict=True)))
            return tuple(result[name] for name in network.outputs)

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                Positional().eval(),
                tuple(torch.tensor(array) for array in probes.to_export.values()),
                str(file),
                input_names=inputs,
                output_names=list(network.outputs),
                dynamic_axes=dict.fromkeys(inputs, network.free_axes) | output_axes,
                opset_version=17,
                dynamo=False,
            )
    except Exception as error:
        reason = first_line(error)
        raise InputError(f"this model cannot be exported to ONNX ({reason}). Set model.runtime: torch.") from error
    return lambda batch: pytorch.run(network, module, batch, "cpu")
