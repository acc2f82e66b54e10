"""Runs any task's network on PyTorch."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, InputError, Placement
from loadstone_suts.runtimes.network import Forward, Head, Network, StartInstance
from loadstone_suts.runtimes.torch_devices import DTYPES, copy_in, read_out, set_up_thread


def load(network: Network, devices: Sequence[str], precision: str) -> StartInstance:
    module = read_pretrained(network.checkpoint, network.head, dtype=DTYPES[precision])
    if network.image_inputs:
        # PyTorch's default lets cuDNN run fp32 convolutions in TF32, which is a lower precision than was asked for.
        torch.backends.cudnn.allow_tf32 = False
        module = module.to(memory_format=torch.channels_last)
    # The copies come first, because `to` moves the original.
    modules = {device: copy.deepcopy(module).to(device) for device in devices[1:]}
    modules[devices[0]] = module.to(devices[0])

    def start_instance(placement: Placement) -> Forward:
        set_up_thread(placement)
        return lambda batch: run(network, modules[placement.device], batch, placement.device)

    return start_instance


def read_pretrained(checkpoint: Checkpoint, head: Head, **options: Any) -> Any:
    """Returns the checkpoint as a PyTorch module on the CPU. `options` go to transformers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    auto_class = getattr(transformers, head.auto_class)
    try:
        # From the folder, so that these are the very files that were fingerprinted.
        module, report = auto_class.from_pretrained(
            checkpoint.weights()[0].parent, output_loading_info=True, trust_remote_code=False, **options
        )
    except ImportError as error:
        # Its message holds the command that installs what is missing.
        raise InputError(f"{checkpoint.name} cannot be loaded: {' '.join(str(error).split())}") from error
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise InputError(f"{checkpoint.name} cannot be loaded: {reason} Save or download it again.") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{checkpoint.name} has no trained {head.name}, or lacks other weights ({', '.join(missing[:4])}). "
            "Choose a fine-tuned checkpoint."
        )
    return module.eval()


def run(network: Network, module: Any, batch: Arrays, device: str) -> Arrays:
    with torch.inference_mode():
        tensors = copy_in(batch, device)
        for name in network.image_inputs:
            tensors[name] = tensors[name].to(module.dtype, memory_format=torch.channels_last)
        result = module(**tensors)
        outputs = [getattr(result, name) for name in network.outputs]
        if len(outputs) > 1 and all(output.shape == outputs[0].shape for output in outputs):
            # Each copy back waits for the device, so outputs of one shape travel together.
            return dict(zip(network.outputs, read_out(torch.stack(outputs).float()), strict=True))
        return {name: read_out(output.float()) for name, output in zip(network.outputs, outputs, strict=True)}
