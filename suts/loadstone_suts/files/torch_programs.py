"""Defines what PyTorch's two kinds of saved program share, and names what they return."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from loadstone import Arrays
from loadstone_suts.files.interface import Interface
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.runtimes.torch_devices import copy_in, read_out

# Text stays in NumPy arrays, since no tensor can hold it.
Call: TypeAlias = Callable[[Mapping[str, Any]], Any]


class Program(ABC):
    interface: Interface

    @abstractmethod
    def open_call(self, device: str, declared: Sequence[str]) -> Call:
        """`declared` holds the names in `model.inputs`."""

    def load_on(self, device: str, declared: Sequence[str]) -> Forward:
        with warnings.catch_warnings(action="ignore"):
            call = self.open_call(device, declared)

        def forward(batch: Arrays) -> Arrays:
            numbers = {name: array for name, array in batch.items() if not array.dtype.hasobject}
            with torch.inference_mode():
                result = call({**batch, **copy_in(numbers, device)})
                return {name: read_out(tensor) for name, tensor in named_tensors(result)} or _plain_output(result)

        return forward


def named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Names a result's tensors: `output` if there is one, `output_0` onwards in a tuple, and by key in a dict."""
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        fields = result if isinstance(result, Mapping) else result._asdict()
        for key, value in fields.items():
            yield from named_tensors(value, f"{name}_{key}" if name else str(key))
    elif isinstance(result, tuple | list):
        for number, value in enumerate(result):
            yield from named_tensors(value, f"{name or 'output'}_{number}")


def _plain_output(result: Any) -> Arrays:
    """Makes one output of a result that holds no tensor, such as decoded text or a list of ids."""
    leaves = list(_leaves(result))
    if any(isinstance(leaf, str) for leaf in leaves):
        return {"output": np.array([str(leaf).encode() for leaf in leaves], object)}
    return {"output": np.array(leaves)}


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping | tuple | list):
        for value in result.values() if isinstance(result, Mapping) else result:
            yield from _leaves(value)
    elif result is not None:
        yield result
