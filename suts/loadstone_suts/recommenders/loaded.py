"""Runs a recommender on PyTorch."""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from loadstone import Arrays, InputError, Placement
from loadstone_suts.recommenders.options import RecommenderOptions
from loadstone_suts.recommenders.weights import build_network
from loadstone_suts.runtimes.devices import CPU
from loadstone_suts.runtimes.torch_devices import DTYPES, copy_in, read_out, set_up_thread


class LoadedRecommender:
    """Holds a copy of the network on each device, which that device's instances share."""

    def __init__(self, options: RecommenderOptions, devices: Sequence[str]) -> None:
        self._options, self._dtype = options, DTYPES[options.precision]
        for device in set(devices) - set(CPU):
            needed, free = options.table_values() * self._dtype.itemsize, torch.cuda.mem_get_info(device)[0]
            if needed > free:
                raise InputError(
                    f"the tables need {needed / 1e9:.3g} GB, but {device} has {free / 1e9:.3g} GB free. "
                    f"Set model.table_scale: {options.table_scale * free / needed / 2:.1g}."
                )
        network = build_network(options)
        self._networks = {device: copy.deepcopy(network).to(device, self._dtype) for device in devices[1:]}
        self._networks[devices[0]] = network.to(devices[0], self._dtype)
        self._thread = threading.local()

    def instance(self, placement: Placement) -> Callable[[Any], Arrays]:
        set_up_thread(placement)
        self._thread.device = placement.device
        network = self._networks[placement.device]
        return lambda tensors: _probabilities(network, tensors)

    def feed(self, batch: Arrays) -> dict[str, Tensor]:
        tensors = copy_in(batch, self._thread.device)
        if "dense" in tensors:
            tensors["dense"] = tensors["dense"].to(self._dtype)
        return tensors

    def reference(self) -> Callable[[Arrays], Arrays]:
        reusable = self._dtype == torch.float32 and "cpu" in self._networks
        network = self._networks["cpu"] if reusable else build_network(self._options)
        return lambda sample: _probabilities(network, {name: torch.tensor(array) for name, array in sample.items()})


def _probabilities(network: nn.Module, tensors: Mapping[str, Tensor]) -> Arrays:
    with torch.inference_mode():
        return {"probability": read_out(network(**tensors).float().sigmoid())}
