"""BERT on ONNX Runtime. Each export and quantisation is checked when built, then cached."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from loadstone import Arrays, Checkpoint, Placement, WordPiece, cached
from loadstone_suts.hub.agreement import check_agreement
from loadstone_suts.onnx_sessions import SharedSession, open_session

_log = logging.getLogger("loadstone")

_FILE = "model.onnx"
# Raise this when the export or the quantisation changes, so that older files are not reused.
_RECIPE = 1
_OUTPUTS = ["start_logits", "end_logits"]
_PASSAGE = (
    "The ferry leaves the north quay at seven each morning and reaches the island two hours later. "
    "In winter it also carries the post, and the captain stops at the lighthouse to land fuel."
)
_QUESTIONS = ["When does the ferry leave?", "Why does the captain stop at the lighthouse in winter?"]


def load_onnx(
    checkpoint: Checkpoint, weights: str, tokenizer: WordPiece, inputs: Sequence[str], precision: str
) -> Callable[[Placement], Callable[[Arrays], Arrays]]:
    def probe() -> Arrays:
        batch = _probe_batch(tokenizer)
        return {name: batch[name] for name in inputs}

    exported = cached(
        "bert-onnx",
        [weights, _RECIPE],
        lambda folder: _export(checkpoint, probe(), folder),
        ["torch", "transformers"],
    )
    if precision == "fp32":
        return SharedSession(exported / _FILE).instance
    quantised = cached(
        "bert-int8",
        [exported.name, _RECIPE],
        lambda folder: _quantise(checkpoint, exported / _FILE, probe(), folder),
        ["onnx", "onnxruntime"],
    )
    return SharedSession(quantised / _FILE).instance


def _export(checkpoint: Checkpoint, probe: Arrays, folder: Path) -> None:
    import torch

    from loadstone_suts.bert.torch_runtime import forward, read_network
    from loadstone_suts.hub.networks import export

    network = read_network(checkpoint, dtype=torch.float32, attn_implementation="eager")

    export(network, probe, _OUTPUTS, {0: "batch", 1: "tokens"}, folder / _FILE)
    # Another shape than the traced one, to catch sizes that were frozen into the graph.
    other = {name: np.concatenate([array, array[:1]])[:, 1:].copy() for name, array in probe.items()}
    check_agreement(checkpoint.name, "fp32", forward(network, other), open_session(folder / _FILE)(other))


def _quantise(checkpoint: Checkpoint, source: Path, probe: Arrays, folder: Path) -> None:
    _log.info("Quantising %s to int8. This happens once.", checkpoint.name)
    from loadstone_suts.bert.quantise import quantise

    longest = {name: array[-1:] for name, array in probe.items()}
    quantise(source, folder / _FILE, longest)
    check_agreement(checkpoint.name, "int8", open_session(source)(longest), open_session(folder / _FILE)(longest))


def _probe_batch(tokenizer: WordPiece) -> Arrays:
    passage, *questions = tokenizer.encode([_PASSAGE, *_QUESTIONS])
    first, separator = map(tokenizer.vocabulary.index, (tokenizer.first, tokenizer.separator))
    ids, mask, segments = np.zeros((3, len(questions), len(passage) + max(map(len, questions)) + 3), np.int64)
    for row, question in enumerate(questions):
        tokens = [first, *question, separator, *passage, separator]
        ids[row, : len(tokens)] = tokens
        mask[row, : len(tokens)] = 1
        segments[row, len(question) + 2 : len(tokens)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}
