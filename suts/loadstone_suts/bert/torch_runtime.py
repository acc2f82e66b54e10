"""BERT on PyTorch."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, InputError, Placement

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def read_network(checkpoint: Checkpoint, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        # From the folder, so that these are the very files that were fingerprinted.
        network, report = transformers.AutoModelForQuestionAnswering.from_pretrained(
            checkpoint.weights()[0].parent, output_loading_info=True, trust_remote_code=False, **options
        )
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise InputError(f"{checkpoint.name} cannot be loaded: {reason} Save or download it again.") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{checkpoint.name} has no trained answer head, or lacks other weights ({', '.join(missing[:4])}). "
            "Choose a checkpoint fine-tuned for question answering."
        )
    return network.eval()


def forward(network: Any, batch: Arrays, device: str = "cpu") -> Arrays:
    with torch.inference_mode():
        output = network(**{name: torch.tensor(array, device=device) for name, array in batch.items()})
        # One copy back, which also waits for the device.
        start, end = torch.stack([output.start_logits, output.end_logits]).float().cpu().numpy()
    return {"start_logits": start, "end_logits": end}


def load_torch(
    checkpoint: Checkpoint, devices: Sequence[str], precision: str
) -> Callable[[Placement], Callable[[Arrays], Arrays]]:
    first = read_network(checkpoint, dtype=_DTYPES[precision])
    networks = {device: copy.deepcopy(first).to(device) for device in devices[1:]}
    networks[devices[0]] = first.to(devices[0])

    def instance(placement: Placement) -> Callable[[Arrays], Arrays]:
        torch.set_num_threads(placement.threads)
        return lambda batch: forward(networks[placement.device], batch, placement.device)

    return instance
