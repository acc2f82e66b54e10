"""Writes checkpoints with seeded weights, for measuring speed where nothing can be downloaded."""

import re
from pathlib import Path

# First, since Loadstone switches telemetry off only for libraries that are imported after it.
from loadstone_datasets.squad.dataset import SAMPLE

# isort: split
import torch
import transformers


def write_vocabulary(folder: Path) -> None:
    """Writes a vocab.txt that has every word of the built-in questions."""
    words = sorted(set(re.findall(r"[^\W_]+|\S", SAMPLE.read_text("utf-8").lower())))
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words]), "utf-8")


def bert(folder: Path, **sizes: int) -> torch.nn.Module:
    torch.manual_seed(0)
    network = transformers.BertForQuestionAnswering(transformers.BertConfig(**sizes)).eval()
    network.save_pretrained(folder)
    write_vocabulary(folder)
    return network


def resnet50(folder: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)).eval()
    network.save_pretrained(folder)
    return network
