"""An image classifier on PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from loadstone import Arrays, Checkpoint, Placement
from loadstone_suts.hub.networks import DTYPES, on_each, read_pretrained
from loadstone_suts.torch_devices import copy_all, read_out, settle_on


def read_network(checkpoint: Checkpoint, **options: Any) -> Any:
    return read_pretrained(transformers.AutoModelForImageClassification, "classifier", checkpoint, **options)


def forward(network: Any, batch: Arrays, device: str = "cpu") -> Arrays:
    with torch.inference_mode():
        pixels = copy_all(batch, device)["pixel_values"].to(network.dtype, memory_format=torch.channels_last)
        return {"logits": read_out(network(pixel_values=pixels).logits.float())}


def load_torch(
    checkpoint: Checkpoint, devices: Sequence[str], precision: str
) -> Callable[[Placement], Callable[[Arrays], Arrays]]:
    # PyTorch's default lets cuDNN run fp32 convolutions in TF32, which is a lower precision than was asked for.
    torch.backends.cudnn.allow_tf32 = False
    network = read_network(checkpoint, dtype=DTYPES[precision]).to(memory_format=torch.channels_last)
    networks = on_each(network, devices)

    def instance(placement: Placement) -> Callable[[Arrays], Arrays]:
        settle_on(placement)
        return lambda batch: forward(networks[placement.device], batch, placement.device)

    return instance
