"""BERT on PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, Placement
from loadstone_suts.hub.networks import DTYPES, on_each, read_pretrained
from loadstone_suts.torch_devices import copy_all, read_out, settle_on


def read_network(checkpoint: Checkpoint, **options: Any) -> Any:
    return read_pretrained(transformers.AutoModelForQuestionAnswering, "answer head", checkpoint, **options)


def forward(network: Any, batch: Arrays, device: str = "cpu") -> Arrays:
    with torch.inference_mode():
        output = network(**copy_all(batch, device))
        # One copy back, which also waits for the device.
        start, end = read_out(torch.stack([output.start_logits, output.end_logits]).float())
    return {"start_logits": start, "end_logits": end}


def load_torch(
    checkpoint: Checkpoint, devices: Sequence[str], precision: str
) -> Callable[[Placement], Callable[[Arrays], Arrays]]:
    networks = on_each(read_network(checkpoint, dtype=DTYPES[precision]), devices)

    def instance(placement: Placement) -> Callable[[Arrays], Arrays]:
        settle_on(placement)
        return lambda batch: forward(networks[placement.device], batch, placement.device)

    return instance
