"""Runs any task's network on PyTorch."""

import copy
import logging
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, InputError, Placement
from loadstone_suts.errors import first_line
from loadstone_suts.runtimes.buckets import Bucketed, Buckets
from loadstone_suts.runtimes.cuda_graphs import GraphRecorder
from loadstone_suts.runtimes.network import Forward, Head, Network, PixelScaling, Settings, StartInstance
from loadstone_suts.runtimes.torch_devices import DTYPES, Tensors, copy_in, read_out, set_up_thread

_log = logging.getLogger("loadstone")


def load(network: Network, settings: Settings) -> StartInstance:
    module = read_network(network, settings.precision)
    if network.image_inputs:
        module = module.to(memory_format=torch.channels_last)
    modules = copies_on(module, settings.devices)

    def start_instance(placement: Placement) -> Forward:
        set_up_thread(placement)
        own = modules[placement.device]
        if settings.cuda_graphs and network.buckets:
            return _graphed(network, network.buckets, own, placement.device, settings.precision)
        if settings.compile:
            own = _compiled(network, own, placement.device, settings.precision)
        return lambda batch: run(network, own, batch, placement.device)

    return start_instance


def copies_on(module: Any, devices: Sequence[str]) -> dict[str, Any]:
    # The copies come first, because `to` moves the original.
    modules = {device: copy.deepcopy(module).to(device) for device in devices[1:]}
    return modules | {devices[0]: module.to(devices[0])}


def read_network(network: Network, precision: str, **options: Any) -> Any:
    module = read_pretrained(network.checkpoint, network.head, dtype=DTYPES[precision], **options)
    return module.get_encoder() if network.decoding else module


def _compiled(network: Network, module: Any, device: str, precision: str) -> Any:
    """Compiles for the calling thread's settings, and checks the result. Nothing is compiled later, under the clock."""
    _log.info("Compiling the model. The first time takes a minute or more.")
    compiled, probes = torch.compile(module, dynamic=True), network.probes()
    # PyTorch compiles apart for a batch of one.
    batches = [probes.to_export, probes.to_check, {name: array[-1:].copy() for name, array in probes.to_export.items()}]
    torch.compiler.set_stance("default")
    try:
        outputs = [run(network, compiled, batch, device) for batch in batches]
    except Exception as error:
        reason = first_line(error)
        raise InputError(f"torch.compile failed ({reason}). It needs a C++ compiler. Remove model.compile.") from error
    torch.compiler.set_stance("eager_on_recompile")
    network.require_agreement("torch.compile", precision, run(network, module, probes.to_check, device), outputs[1])
    return compiled


def _graphed(network: Network, buckets: Buckets, module: Any, device: str, precision: str) -> Forward:
    """Records every shape, and checks the result. Nothing is recorded later, under the clock."""
    try:
        graphed = Bucketed(buckets, GraphRecorder(partial(on_device, network, module), device).record)
    except RuntimeError as error:
        reason = first_line(error)
        raise InputError(
            f"this model cannot be recorded as CUDA graphs ({reason}). Remove model.cuda_graphs."
        ) from error
    batch = buckets.example()
    if problem := network.disagreement(precision, run(network, module, batch, device), graphed(batch)):
        raise InputError(f"CUDA graphs change this model's outputs: {problem}. Remove model.cuda_graphs.")
    return graphed


def read_pretrained(checkpoint: Checkpoint, head: Head, **options: Any) -> Any:
    """Returns the checkpoint as a PyTorch module on the CPU. `options` go to transformers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    auto_class = getattr(transformers, head.auto_class)
    try:
        options |= head.loading(checkpoint) if head.loading else {}
        # From the folder, so that these are the very files that were fingerprinted.
        module, report = auto_class.from_pretrained(
            checkpoint.weights()[0].parent, output_loading_info=True, trust_remote_code=False, **options
        )
    except ImportError as error:
        # Its message holds the command that installs what is missing.
        raise InputError(f"{checkpoint.name} cannot be loaded: {' '.join(str(error).split())}") from error
    except Exception as error:
        reason = first_line(error)
        raise InputError(f"{checkpoint.name} cannot be loaded: {reason} Save or download it again.") from error
    if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in head.unused)):
        raise InputError(
            f"{checkpoint.name} has no trained {head.name}, or lacks other weights ({', '.join(missing[:4])}). "
            "Choose a fine-tuned checkpoint."
        )
    return module.eval()


def run(network: Network, module: Any, batch: Arrays, device: str) -> Arrays:
    with torch.inference_mode():
        outputs = on_device(network, module, copy_in(batch, device))
        if len(outputs) > 1 and len({output.shape for output in outputs.values()}) == 1:
            # Each copy back waits for the device, so outputs of one shape travel together.
            return dict(zip(outputs, read_out(torch.stack(list(outputs.values()))), strict=True))
        return {name: read_out(output) for name, output in outputs.items()}


def on_device(network: Network, module: Any, tensors: Tensors) -> Tensors:
    """Runs the part of a pass that never waits for the device."""
    inputs = {}
    for name, tensor in tensors.items():
        if name in network.image_inputs:
            if network.pixel_scaling and tensor.dtype == torch.uint8:
                mean, scale = _scaling_on(network.pixel_scaling, tensor.device)
                tensor = ((tensor - mean) / scale).permute(0, 3, 1, 2)
            inputs[name] = tensor.to(module.dtype, memory_format=torch.channels_last)
        else:
            inputs[name] = tensor.to(module.dtype) if tensor.is_floating_point() else tensor
    result = module(**inputs)
    return {name: getattr(result, name).float() for name in network.outputs}


@cache
def _scaling_on(scaling: PixelScaling, device: torch.device) -> torch.Tensor:
    return torch.tensor(scaling, dtype=torch.float32, device=device)
