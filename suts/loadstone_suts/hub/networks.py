"""Checkpoints as PyTorch networks, and their export to ONNX."""

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, InputError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def read_pretrained(auto_class: Any, head: str, checkpoint: Checkpoint, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        # From the folder, so that these are the very files that were fingerprinted.
        network, report = auto_class.from_pretrained(
            checkpoint.weights()[0].parent, output_loading_info=True, trust_remote_code=False, **options
        )
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise InputError(f"{checkpoint.name} cannot be loaded: {reason} Save or download it again.") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{checkpoint.name} has no trained {head}, or lacks other weights ({', '.join(missing[:4])}). "
            "Choose a fine-tuned checkpoint."
        )
    return network.eval()


def on_each(network: Any, devices: Sequence[str]) -> dict[str, Any]:
    copies = {device: copy.deepcopy(network).to(device) for device in devices[1:]}
    return {devices[0]: network.to(devices[0]), **copies}


def export(network: Any, probe: Arrays, outputs: Sequence[str], free_axes: Mapping[int, str], file: Path) -> None:
    logging.getLogger("loadstone").info("Exporting the model to ONNX. This happens once.")

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *tensors: torch.Tensor) -> Any:
            result = self.network(**dict(zip(probe, tensors, strict=True)))
            return tuple(result[name] for name in outputs)

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                Positional().eval(),
                tuple(torch.tensor(array) for array in probe.values()),
                str(file),
                input_names=list(probe),
                output_names=list(outputs),
                dynamic_axes=dict.fromkeys([*probe, *outputs], free_axes),
                opset_version=17,
                dynamo=False,
            )
    except RuntimeError as error:
        reason = str(error).strip().split("\n")[0]
        raise InputError(f"this model cannot be exported to ONNX ({reason}). Set model.runtime: torch.") from error
