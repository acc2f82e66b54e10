"""Gives a network its weights: seeded, or from a checkpoint."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from loadstone import InputError
from loadstone_suts.recommenders.blocks import Embeddings
from loadstone_suts.recommenders.networks import NETWORKS
from loadstone_suts.recommenders.options import RecommenderOptions

_REMEDY = "Use the model section that it was trained with, table_scale included."


def build_network(options: RecommenderOptions) -> nn.Module:
    """Builds the network on the CPU in fp32, so that a seed gives the same weights on every device."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(options.seed)
        network = NETWORKS[type(options)](options)
        if options.checkpoint:
            _read(options.checkpoint, network)
        else:
            _seed(network)
    return network.eval().requires_grad_(False)


def _seed(network: nn.Module) -> None:
    # Large enough for every id to move the output, so that agreeing outputs mean something.
    for module in network.modules():
        if isinstance(module, Embeddings):
            reach = 0.5 / max(table.lookups for table in module.tables) ** 0.5
            module.weight.uniform_(-reach, reach)
        elif isinstance(module, nn.Linear):
            nn.init.kaiming_uniform_(module.weight, nonlinearity="linear")


def _read(path: Path, network: nn.Module) -> None:
    wanted = network.state_dict()
    try:
        with safe_open(path, "pt") as file:
            if stray := sorted(wanted.keys() ^ set(file.keys())):
                problem = "lacks" if stray[0] in wanted else "has a stray"
                raise InputError(f"{path} {problem} '{stray[0]}', so it is of another architecture. {_REMEDY}")
            for name, tensor in wanted.items():
                saved = file.get_tensor(name)
                if saved.shape != tensor.shape:
                    raise InputError(
                        f"{path}: '{name}' has the shape {list(saved.shape)}, but this model needs "
                        f"{list(tensor.shape)}. {_REMEDY}"
                    )
                if not tensor.is_floating_point() and not torch.equal(saved, tensor):
                    raise InputError(f"{path}: its tables have other rows or lookups than this model's. {_REMEDY}")
                tensor.copy_(saved)
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Copy or save it again.") from error
