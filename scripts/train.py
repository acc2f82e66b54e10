"""Trains a small recommender, and writes its checkpoint with a config that scores it on held-out rows."""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from safetensors.torch import save_file

import loadstone
from loadstone.config.loading import Flags, load_run_config
from loadstone_suts.recommenders.blocks import Embeddings
from loadstone_suts.recommenders.model import TRAINED_ON
from loadstone_suts.recommenders.weights import build_network

_CRITEO = {"tables": [{"count": 26, "rows": 4000}], "dim": 16, "dense": 13, "top": [128, 64]}
_BEHAVIOUR = {"items": 65536, "categories": 2048, "history": 20, "dim": 16, "top": [64, 32], "attention": [32, 16]}
# Each model's data set and shape.
RECIPES: dict[str, tuple[str, dict[str, object]]] = {
    "dlrm": ("criteo", {**_CRITEO, "bottom": [64, 16], "interaction": "concat"}),
    "wide-deep": ("criteo", _CRITEO),
    "mt-wide-deep": ("criteo", {**_CRITEO, "tower": [32]}),
    "ncf": ("movielens", {"users": 8192, "items": 16384, "dim": 16, "top": [64, 32]}),
    "din": ("behaviour", _BEHAVIOUR),
    "dien": ("behaviour", {**_BEHAVIOUR, "hidden": 32}),
}
# These limits keep training within a minute, whatever the file's size.
_TRAINING_DATA = {
    "criteo": {"limit": 200_000},
    "movielens": {"limit": 1000, "negatives": 2},
    "behaviour": {"limit": 80_000, "negatives": 1},
}
_MOST_STEPS = 600


def train(kind: str, data: Path, out: Path) -> Path:
    """Trains the model into `out`, and returns the config that scores it."""
    data_kind, shape = RECIPES[kind]
    dataset = {"kind": data_kind, "path": str(data.absolute())}
    sections = {"dataset": {**dataset, "split": "train", **_TRAINING_DATA[data_kind]}, "model": {"kind": kind, **shape}}
    config = load_run_config(sections, Flags()).config
    model, rows = config.model.create(), config.dataset.create()
    rows.warn = lambda text: None
    rows.open(description := model.describe())
    samples = [description.signature.per_item(rows.sample(index)) for index in range(len(rows))]
    inputs = {name: torch.from_numpy(np.concatenate([sample[name] for sample in samples])) for name in samples[0]}
    labels = torch.from_numpy(np.concatenate([rows.labels(index) for index in range(len(rows))])).float()
    network = _fit(build_network(model.options), inputs, labels)

    out.mkdir(parents=True, exist_ok=True)
    digest = loadstone.fingerprint(getattr(rows, "file", data))
    save_file(network.state_dict(), out / "model.safetensors", {TRAINED_ON: digest})
    held_out = {**dataset, "split": "test"}
    if data_kind == "behaviour":
        held_out["limit"] = 2000
    scoring = {
        "dataset": held_out,
        "model": {"kind": kind, **shape, "checkpoint": "model.safetensors"},
        "mode": "both",
    }
    (out / "config.yaml").write_text(yaml.safe_dump(scoring, sort_keys=False, default_flow_style=None))
    return out / "config.yaml"


def _fit(network: torch.nn.Module, inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> torch.nn.Module:
    """Trains for one pass. More would only overfit sets this small."""
    torch.manual_seed(0)
    # The batches are too small to gain from more, and on a busy machine threads would wait for each other.
    torch.set_num_threads(1)
    for module in network.modules():
        # Most ids are rare, and the noise of a large start would never be trained away.
        if isinstance(module, Embeddings):
            module.weight.uniform_(-0.01, 0.01)
    optimiser = torch.optim.Adam(network.train().requires_grad_().parameters(), 0.004, fused=True)
    batches = torch.randperm(len(labels)).split(max(64, len(labels) // _MOST_STEPS))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.1, len(batches))
    for batch in batches:
        logits = network(**{name: tensor[batch] for name, tensor in inputs.items()})
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch, None].expand_as(logits)).backward()
        optimiser.step()
        schedule.step()
    return network


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/train", description=__doc__)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("data", type=Path, help="MovieLens for ncf, behaviour sequences for din and dien, else Criteo")
    parser.add_argument("out", type=Path, help="a new folder, for model.safetensors and config.yaml")
    arguments = parser.parse_args()
    if arguments.out.is_file() or any(arguments.out.glob("*")):
        parser.error(f"{arguments.out} is not empty; name a new folder")
    try:
        config = train(arguments.model, arguments.data, arguments.out)
    except (loadstone.LoadstoneError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"Score it with: loadstone run {config}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
