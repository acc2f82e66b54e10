"""BERT on PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, Placement
from loadstone_suts.hub.networks import DTYPES, on_each, read_pretrained


def read_network(checkpoint: Checkpoint, **options: Any) -> Any:
    return read_pretrained(transformers.AutoModelForQuestionAnswering, "answer head", checkpoint, **options)


def forward(network: Any, batch: Arrays, device: str = "cpu") -> Arrays:
    with torch.inference_mode():
        output = network(**{name: torch.tensor(array, device=device) for name, array in batch.items()})
        # One copy back, which also waits for the device.
        start, end = torch.stack([output.start_logits, output.end_logits]).float().cpu().numpy()
    return {"start_logits": start, "end_logits": end}


def load_torch(
    checkpoint: Checkpoint, devices: Sequence[str], precision: str
) -> Callable[[Placement], Callable[[Arrays], Arrays]]:
    networks = on_each(read_network(checkpoint, dtype=DTYPES[precision]), devices)

    def instance(placement: Placement) -> Callable[[Arrays], Arrays]:
        torch.set_num_threads(placement.threads)
        return lambda batch: forward(networks[placement.device], batch, placement.device)

    return instance
