"""Makes and scores the replies of the recommendation data sets, and generates their samples."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Dataset, Description, InputError, Metric, Table
from loadstone_datasets.outputs import as_numbers, pick_output
from loadstone_datasets.recommendation.ids import draw_ids

_OUTPUT = "probability"
_AUC = Metric("auc", better="higher")
_RESIDENT_BYTES = 256 << 20
_HOLD_OUT_EVERY = 5


class ClickDataset(Dataset):
    """Scores a recommender's probabilities against the items that were clicked."""

    outputs = (_OUTPUT,)
    json_outputs = True

    def labels(self, index: int) -> NDArray[Any] | int:
        """Returns, for each item, 1 for a click and otherwise 0."""
        return 0

    def choose_metrics(self, model: Description, labelled: bool) -> None:
        self.metrics = (_AUC,) if labelled and model.trained else ("agreement",)
        if labelled and not model.trained:
            self.warn("The weights are untrained, so accuracy is only agreement with a plain fp32 pass, not quality.")

    def warn_if_trained_on(self, model: Description, digest: str, split: str) -> None:
        if digest in model.calibration and split != "test":
            self.warn("The model was trained on these very rows, which flatters its AUC. Set dataset.split: test.")

    def limit_memory(self, model: Description, mean_items: int) -> None:
        tensors = [tensor for tensor in model.signature.inputs.values() if tensor]
        size = sum(tensor.zeros().nbytes * (1 if tensor.per_sample else mean_items) for tensor in tensors)
        self.resident = max(1, _RESIDENT_BYTES // max(size, 4096))

    def reply(self, index: int, outputs: Arrays) -> bytes:
        """Returns MLPerf's DLRM-v2 form: a float32 probability and label for each item."""
        output = as_numbers(_OUTPUT, pick_output(outputs, _OUTPUT), "<f4")
        pairs = np.empty((len(output), 2), "<f4")
        pairs[:, 0], pairs[:, 1] = output.reshape(len(output), -1)[:, 0], self.labels(index)
        return pairs.tobytes()

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        if _AUC not in self.metrics:
            return {}
        scores, labels = np.frombuffer(b"".join(reply for _, reply in replies), "<f4").reshape(-1, 2).T
        if np.isnan(scores).any() or labels.min() == labels.max():
            reason = "the model answered NaN" if np.isnan(scores).any() else "every label is the same"
            self.warn(f"There is no AUC, because {reason}.")
            return {}
        metrics = {"auc": 100 * auc(scores, labels)}
        are_probabilities = scores.min() >= 0 and scores.max() <= 1
        if are_probabilities:
            metrics["log_loss"] = log_loss(scores, labels)
        return metrics


def auc(scores: NDArray[Any], labels: NDArray[Any]) -> float:
    """Returns the chance that a click outscores a non-click, with ties counting half."""
    misses, clicks = np.sort(scores[labels == 0]), np.sort(scores[labels != 0])
    beaten = np.searchsorted(misses, clicks, "left") + np.searchsorted(misses, clicks, "right")
    return float(beaten.mean()) / (2 * len(misses))


def log_loss(probabilities: NDArray[Any], labels: NDArray[Any]) -> float:
    tiny = float(np.finfo(np.float32).eps)
    clipped = probabilities.astype(np.float64).clip(tiny, 1 - tiny)
    return float(-np.log(np.where(labels != 0, clipped, 1 - clipped)).mean())


def in_split(row: int, split: str) -> bool:
    """Says whether a row is in the split. Every fifth row is held out, so that both parts span the whole file."""
    if split == "all":
        return True
    held_out = row % _HOLD_OUT_EVERY == 0
    return held_out if split == "test" else not held_out


def needed_tables(model: Description, data: str, inputs: set[str], kinds: str) -> Mapping[str, list[Table]]:
    if not model.tables.keys() >= inputs:
        raise InputError(
            f"{data} gives {' and '.join(sorted(inputs))} ids, but the model {model.name} describes no such tables. "
            f"Set model.kind to {kinds}."
        )
    return model.tables


def generate(model: Description, items: int, seed: list[int], exponent: float | None = None) -> Arrays:
    generator, sample = np.random.default_rng(seed), {}
    for name, tensor in model.signature.inputs.items():
        assert tensor is not None
        shape = (1 if tensor.per_sample else items, *tensor.shape)
        tables = model.tables.get(name)
        sample[name] = draw_ids(generator, tables, shape, exponent) if tables else generator.random(shape, np.float32)
    return sample
